"""`conformance convert`."""

from pathlib import Path
from typing import Any

import click

from conformance.cli.weight_options import weight_options


@click.command("convert")
@click.argument("weights", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--from", "source", metavar="NAME", required=True, help="The convention that WEIGHTS is in.")
@click.option("--to", "target", metavar="NAME", required=True, help="The convention to write.")
@weight_options
def command(weights: Path, out: Path, **options: Any) -> None:
    """Move recurrent weights from one convention to another.

    OUT's suffix sets its format: .npz, .safetensors, .pt, .h5, .json or, for a model that runs, .onnx; a flat buffer
    can also be .npy, .bin or .csv. OUT is read back and run before it takes its place. `conformance conventions` lists
    the names.
    """
    from conformance.diagnosis.convert import convert
    from conformance.reports.text import printable

    click.echo(printable(str(convert(weights, out, **options))))
