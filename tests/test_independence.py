"""The port shares no code with the package, and tests and benchmarks meet only in `testing`."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def importers(folder, package):
    statement = re.compile(rf"^\s*(from|import) {package}\b", re.MULTILINE)
    files = [path for path in (ROOT / folder).rglob("*.py") if statement.search(path.read_text())]
    return {path.relative_to(ROOT).as_posix() for path in files}


def test_only_the_trials_import_the_package():
    assert importers("testing", "conformance") == {f"testing/{at}trial.py" for at in ("", "cells/", "operators/")}


@pytest.mark.parametrize(
    ("folder", "package"),
    [("tests", "benchmarks"), ("benchmarks", "tests"), ("testing", "tests"), ("testing", "benchmarks")],
)
def test_imports_go_one_way(folder, package):
    assert importers(folder, package) == set()
