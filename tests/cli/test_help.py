"""What --help shows."""

import click
import pytest

from conformance.cli import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_listed_once(name, command):
    rows = [line.split("  ")[1] for line in command(name, "--help").text.splitlines() if line.startswith("  -")]
    flags = [word.rstrip(",") for row in rows for word in row.split() if word.startswith("-")]
    options = [option for option in main.get_command(None, name).params if isinstance(option, click.Option)]
    declared = [flag for option in options for flag in (*option.opts, *option.secondary_opts)]
    assert sorted(flags) == sorted([*declared, "-h", "--help"])


def test_the_options_of_bare_weights_come_after_the_usual_ones(command):
    usual, _, bare = command("diagnose", "--help").text.partition("For bare weights")
    assert "  --outputs FILE" in usual
    assert "--hidden-size" not in usual
    assert "--hidden-size" in bare


def test_selftest_is_listed_apart(command):
    assert command("--help").text.partition("For maintainers of conformance:")[2].split()[0] == "selftest"
