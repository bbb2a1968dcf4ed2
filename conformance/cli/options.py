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
    "-k",
    "pattern",
    metavar="PATTERN",
    help="Only these: a model's name, a case's id, or parts of ids as in 'lstm and not clip'.",
)
where = click.option(
    "--where",
    metavar="TERMS",
    help="Only cases whose keys meet all of these, as in 'cell=rnn|lstm,layers=1,hidden_size<=128'.",
)
project = click.option(
    "--project",
    type=PATH,
    metavar="FILE",
    help="The file that lists your models. Default: conformance.toml, if it exists.",
)
catalogue = click.option("--catalogue", is_flag=True, help="Take the built-in cases as well as your models.")
models = click.option(
    "--models", type=PATH, metavar="DIR", help="Take a folder of .toml cases in place of the built-in ones."
)
golden = click.option("--golden", type=PATH, metavar="DIR", help="Where the goldens, the expected outputs, are stored.")
jobs = click.option(
    "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Processes. Default: one for each core."
)
baseline = click.option(
    "--baseline",
    type=PATH,
    metavar="REPORT.json",
    help="List what has changed since this --json report, and fail if a check no longer passes.",
)
verbose = click.option("-v", "--verbose", is_flag=True, help="Show the details.")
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
            help="Where to run: cpu (the default), cuda, or another of onnxruntime's providers. Repeatable.",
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
            help="A setting such as device_type=GPU, for onnxruntime's provider or your own runtime. Repeatable.",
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
            help="A TOML file of known deviations: failures that you accept for now. Repeatable.",
        ),
        click.option(
            "--shipped-known/--no-shipped-known",
            "shipped_deviations",
            default=True,
            help="Whether to accept the runtimes' bugs that conformance already knows. Default: accept them.",
        ),
        click.option(
            "--timeout",
            type=click.FloatRange(min=0, max=1e6, min_open=True),
            default=30.0,
            metavar="SECONDS",
            show_default=True,
            help="How long a runtime may take over one model before it counts as hung.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
