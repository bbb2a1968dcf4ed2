"""Tries out what the page says of a fault: its command, a script without this package, its cause and a way round."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from findings_faults import Fault

from conformance.reports.reproducers import SCRIPT
from conformance.reports.stored.reading import read_report
from conformance.runtimes.registry import adapter_of
from conformance.suite.results.check_result import CheckResult

CONFIRM = Path(__file__).with_name("confirm_cause.py")
# Runs a script in a Python that cannot import this package.
WITHOUT_US = "import runpy, sys; sys.modules['conformance'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
MOST_CASES = 4  # that are tried in turn, as a race or a damaged heap does not show every time


def trial_of(fault: Fault, folder: Path) -> dict[str, Any]:
    """Return what came of trying the fault. That is kept in the folder, and not tried again."""
    kept = folder / "trial.json"
    if not kept.exists():
        for result in list({result.case: result for result in fault.results[::-1]}.values())[::-1][:MOST_CASES]:
            if (trial := _tried(fault.name.split(" + "), result, folder))["fails"]:
                break
        kept.write_text(json.dumps(trial, indent=1))
    return dict(json.loads(kept.read_text()))


def command_for(result: CheckResult) -> list[str]:
    words = ["run", "--runtime", result.runtime]
    words += ["--provider", result.provider] * (result.provider != "cpu")
    words += ["--export", result.export] if result.export else []
    words += ["--strict"] * (not result.fails)
    words += ["--no-boundaries"] * (result.status == "crash" or adapter_of(result.runtime).seconds > 0)  # they are slow
    return [*words, "-k", result.case]


def _tried(names: list[str], result: CheckResult, folder: Path) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    words, report = command_for(result), folder / "report.json"
    done = _python("-m", "conformance", *words, "--json", report, "--reproducers", folder)
    (folder / "printed.txt").write_text(done.stdout + done.stderr)
    again = [other for other in read_report(report).results if _is_alike(other, result)] if report.exists() else []
    trial: dict[str, Any] = {
        "command": shlex.join(["conformance", *words]),
        "fails": done.returncode == 1 and again != [],
    }
    if not trial["fails"]:
        return trial
    causes = again[0].diagnosis.causes if again[0].diagnosis else ()
    trial["causes"] = list(dict.fromkeys(cause.summary for cause in causes if cause.change.partition("@")[0] in names))
    own = next(path.parent for path in sorted(folder.glob("*/diagnosis.json")) if _status_in(path) == result.status)
    if (own / "limits.npz").exists():
        trial["fails_alone"] = _python("-c", WITHOUT_US, own / SCRIPT).returncode != 0
    if causes and result.status == "mismatch":
        trial["confirmed"] = _python("-c", WITHOUT_US, CONFIRM, own).returncode == 0
    if result.blame == "runtime" and (own / "model.onnx").exists():
        trial["rewrite"] = _rewrite(own / "model.onnx", result)
    return trial


def _is_alike(again: CheckResult, result: CheckResult) -> bool:
    is_same_cause = result.status == "crash" or set(again.subjects) == set(result.subjects)
    return again.status == result.status and is_same_cause


def _status_in(path: Path) -> str:
    return str(json.loads(path.read_text())["status"])


def _rewrite(model: Path, result: CheckResult) -> str:
    """Return what `diagnose --fix` changes to get the right outputs there, or nothing if it writes no model."""
    fixed, answer = model.with_name("fixed.onnx"), model.with_name("fix.json")
    where = ["--runtime", result.runtime, "--provider", result.provider]
    _python("-m", "conformance", "diagnose", model, *where, "--fix", fixed, "--json", answer)
    if not fixed.exists():
        return ""
    changes = re.findall(r'At "[^"]*"(?:, "[^"]*")*, ([^.]*)\.', json.loads(answer.read_text())["repair"])
    return "; ".join(dict.fromkeys(changes)) or "the runtime computes it correctly"


def _python(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, errors="replace", timeout=900)
