"""`conformance convert`."""

from pathlib import Path
from typing import Any

import click

from conformance.cli.options import verbose
from conformance.cli.sections import Sectioned
from conformance.cli.weight_options import WEIGHT_FLAGS, weight_options


@click.command(
    "convert",
    cls=Sectioned,
    sections={
        "Most used": "--to --from --into --pair --verbose",
        "For weights that do not describe themselves": WEIGHT_FLAGS,
    },
)
@click.argument("weights", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--from", "source", metavar="NAME", help="The framework that WEIGHTS is from, if its names do not show it."
)
@click.option(
    "--to",
    "target",
    metavar="NAME",
    help="The framework to write for, such as pytorch or keras. This and --from may be your own FILE.toml.",
)
@click.option(
    "--into",
    type=click.Path(path_type=Path),
    metavar="CHECKPOINT",
    help="A checkpoint of the target model. OUT is a copy with the source's weights in it.",
)
@click.option(
    "--pair",
    "pairs",
    metavar="SOURCE=TARGET",
    multiple=True,
    help="With --into: the layer that one goes into, where the names do not say. Repeat it for each.",
)
@verbose
@weight_options
def command(weights: Path, out: Path, verbose: bool, **options: Any) -> None:
    """Move a recurrent model's weights from one framework's layout to another's.

    OUT's suffix sets its format: .npz, .safetensors, .pt, .h5, .json, .nam or, for a model that runs, .onnx; a flat
    buffer can also be .npy, .bin or .csv. OUT is written only if it computes what WEIGHTS does.
    `conformance conventions` lists the names.
    """
    from conformance.diagnosis.convert import convert
    from conformance.reports.text import printable

    click.echo(printable(convert(weights, out, **options).report(verbose)))
