import shutil

import pytest

from tests.projects import team


@pytest.fixture(scope="session")
def stored_project(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("team")
    team.fill(folder)
    team.write_project(folder)
    done = command("regenerate-golden", "-j1", cwd=folder)
    assert done.returncode == 0, done.text
    return folder


@pytest.fixture
def project(stored_project, tmp_path):
    """A project of three models, with their goldens."""
    return shutil.copytree(stored_project, tmp_path / "team", ignore=shutil.ignore_patterns("__pycache__"))
