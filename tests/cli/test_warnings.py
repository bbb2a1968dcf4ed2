import click
import numpy as np
import pytest
from click.testing import CliRunner

from conformance.cli import list_cases, main


@pytest.mark.filterwarnings("always")
def test_a_warning_in_a_command_is_not_shown(monkeypatch):
    shown = []
    monkeypatch.setattr("sys.warnoptions", [])
    monkeypatch.setattr("warnings.showwarning", lambda message, *_: shown.append(message))
    monkeypatch.setattr(list_cases, "command", click.command()(lambda: click.echo(np.float32(1) / np.float32(0))))
    assert (CliRunner().invoke(main, ["list"]).output, shown) == ("inf\n", [])
    assert np.isinf(np.float32(1) / np.float32(0))
    assert len(shown) == 1
