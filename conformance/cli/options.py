"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from conformance.exporters.registry import EXPORTERS
from conformance.runtimes.registry import ADAPTERS, DEFAULT_RUNTIMES

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
EXPORT = click.Choice(list(EXPORTERS))

pattern = click.option(
    "-k", "pattern", metavar="PATTERN", help="A case's id, or parts of ids joined by and, or, not: 'lstm and not clip'."
)
project = click.option(
    "--project", type=PATH, metavar="FILE", help="Your models. Default: conformance.toml, if it exists."
)
catalogue = click.option("--catalogue", is_flag=True, help="In a project, add the built-in cases.")
models = click.option("--models", type=PATH, metavar="DIR", help="The catalogue: a folder of .toml files.")
golden = click.option("--golden", type=PATH, metavar="DIR", help="The folder of goldens.")
jobs = click.option(
    "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Processes. Default: one for each core."
)
baseline = click.option(
    "--baseline",
    type=PATH,
    metavar="REPORT.json",
    help="List what has changed since this report. A pass that is lost fails the run.",
)
verbose = click.option("-v", "--verbose", is_flag=True, help="Show every finding in full.")
_REPORT_FILES = {
    "--json": "Write every result as JSON.",
    "--junit": "Write JUnit XML.",
    "--markdown": "Write a summary as Markdown.",
    "--html": "Write a self-contained page.",
}


def report_files(command: F) -> F:
    for flag, purpose in reversed(_REPORT_FILES.items()):
        command = click.option(flag, type=PATH, metavar="FILE", help=purpose)(command)
    return command


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if malformed := [value for value in values if "=" not in value[1:]]:
        raise click.BadParameter(f"expected KEY=VALUE, found {malformed[0]!r}")
    return {key: value for key, _, value in (value.partition("=") for value in values)}


def targets(command: F) -> F:
    """Add the options that say what is tested, and what is excused."""
    options = [
        click.option(
            "--provider",
            "providers",
            metavar="NAME",
            multiple=True,
            help="cpu (the default), cuda, or another provider that onnxruntime has. Repeatable.",
        ),
        click.option(
            "--runtime",
            "runtimes",
            metavar="NAME",
            multiple=True,
            help=f"{', '.join(ADAPTERS)}, or an ONNX backend as module:attribute. "
            f"NAME==VERSION installs that release. Repeatable. Default: {' and '.join(DEFAULT_RUNTIMES)}.",
        ),
        click.option(
            "--provider-option",
            "provider_options",
            metavar="KEY=VALUE",
            multiple=True,
            callback=_pairs,
            help="For onnxruntime's provider, or for a runtime of your own. Repeatable.",
        ),
        click.option(
            "--optimization",
            type=click.Choice(["none", "basic", "extended", "all"]),
            help="onnxruntime's graph optimisation level.",
        ),
        click.option(
            "--known",
            "known_deviations",
            type=PATH,
            metavar="FILE",
            multiple=True,
            help="Your own known deviations, as TOML. Repeatable.",
        ),
        click.option(
            "--shipped-known/--no-shipped-known",
            "shipped_deviations",
            default=True,
            help="Whether the known deviations that ship with conformance apply.",
        ),
        click.option(
            "--timeout",
            type=click.FloatRange(min=0, max=1e6, min_open=True),
            default=30.0,
            metavar="SECONDS",
            show_default=True,
            help="After which a silent runtime counts as hung.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
