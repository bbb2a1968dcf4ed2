"""The example project under its own workflow, and under pytest."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.projects import team

ROOT = Path(__file__).parent.parent.parent
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
PYTEST = "python -m pytest -p conformance.pytest_plugin -p no:cacheprovider"


def shell(script, folder):
    environment = os.environ | ENVIRONMENT | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)


def test_the_example_conforms_under_its_workflow(tmp_path):
    folder = shutil.copytree(ROOT / "examples/nightly", tmp_path / "nightly")
    workflow = (folder / ".github/workflows/models.yml").read_text()
    step = textwrap.dedent(re.search(r"Check the models\n +run: \|\n(.*?)\n +- ", workflow, re.DOTALL)[1])
    done = shell(f"python train.py\nconformance regenerate-golden\n{step}", folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "**Conforms.**" in (folder / "reports/summary.md").read_text()
    assert (folder / "baseline/report.json").exists()


def test_pytest_has_a_test_for_each_model_and_runtime(project):
    listed = shell(f"{PYTEST} --collect-only -q", project).stdout
    assert re.findall(r"conformance.toml::(\S+)", listed) == [
        *(f"{model}[onnxruntime]" for model in team.ENTRIES),
        "kws[torch]",
        "tagger[torch]",
    ]
    team.train(project, "kws", seed=1)
    done = shell(f"{PYTEST} -k 'onnxruntime and not tagger'", project)
    assert "1 failed, 1 passed" in done.stdout
    assert "stale golden: ckpt/kws.pt changed" in done.stdout


def test_the_plug_in_imports_nothing_in_other_projects(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n\ndef test_it():\n"
        "    loaded = {name for name in sys.modules if name.startswith(('conformance', 'numpy', 'click', 'msgspec'))}\n"
        "    assert loaded == {'conformance', 'conformance.pytest_plugin'}\n"
    )
    done = shell(PYTEST, tmp_path)
    assert "1 passed" in done.stdout, done.stdout
