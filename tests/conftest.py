import os
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from conformance.cli import main
from conformance.runtimes.gpu import missing_gpu

ROOT = Path(__file__).parent.parent

# A background job starts with Ctrl-C ignored, and the commands under test would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["CONFORMANCE_DEBUG"] = "1"  # a search that raises fails the test, where a run would only note it
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of some hundred commands compiles the package anew
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests already run in one process for each core
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (reason := missing_gpu()):
        pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def separate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONFORMANCE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def command():
    """Runs the command line in this process, which has its imports behind it."""

    def run(*arguments, env=None, cwd=ROOT):
        with chdir(cwd):
            environment = {"COLUMNS": "200"} | (env or {})
            done = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
        assert "Traceback" not in done.output, done.output
        return SimpleNamespace(returncode=done.exit_code, stdout=done.stdout, stderr=done.stderr, text=done.output)

    return run


@pytest.fixture(scope="session")
def process():
    """Runs the command line in a process of its own: for signals, limits, encodings and what gets imported."""

    def run(*arguments, env=None, cwd=ROOT, **options):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "200"} | (env or {})
        words = [sys.executable, "-m", "conformance", *map(str, arguments)]
        done = subprocess.run(
            words, capture_output=True, text=True, errors="replace", cwd=cwd, env=environment, **options
        )
        done.text = done.stdout + done.stderr
        assert "Traceback" not in done.text, done.text
        return done

    return run
