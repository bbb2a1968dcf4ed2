"""`conformance convert`."""

from pathlib import Path
from typing import Any

import click

_SIZE = click.IntRange(min=1)


@click.command("convert")
@click.argument("weights", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--from", "source", metavar="NAME", required=True, help="The convention that WEIGHTS is in.")
@click.option("--to", "target", metavar="NAME", required=True, help="The convention to write.")
@click.option("--cell", type=click.Choice(["rnn", "gru", "lstm"], case_sensitive=False), help="The kind of cell.")
@click.option("--hidden-size", type=_SIZE, metavar="H", help="For a flat buffer.")
@click.option("--input-size", type=_SIZE, metavar="I", help="For a flat buffer.")
@click.option("--layers", type=_SIZE, metavar="L", help="How many layers are stacked.")
@click.option("--bidirectional/--no-bidirectional", default=None, help="Whether each layer has two directions.")
@click.option(
    "--module",
    "modules",
    metavar="NAME",
    multiple=True,
    help="Take only the keys or ONNX nodes with this in their name. Repeat it to stack several, lowest first.",
)
@click.option("--reset", type=click.Choice(["before", "after"]), help="A GRU's reset, where the file does not say.")
@click.option(
    "--activations",
    metavar="LIST",
    help="Where the file does not say: 1 for an RNN, 2 for a GRU, 3 for an LSTM, as in hard_sigmoid,tanh.",
)
@click.option("--raw-dtype", metavar="TYPE", help="The type of the numbers in a raw binary file, such as float32.")
def command(weights: Path, out: Path, reset: str | None, activations: str | None, **options: Any) -> None:
    """Move recurrent weights from one convention to another.

    OUT's suffix sets its format: .npz, .safetensors, .pt, .h5, .json or, for a model that runs, .onnx; a flat buffer
    can also be .npy, .bin or .csv. OUT is read back and run before it takes its place. `conformance conventions` lists
    the names.
    """
    from conformance.diagnosis.convert import convert
    from conformance.reports.text import printable

    conversion = convert(
        weights,
        out,
        reset_after=None if reset is None else reset == "after",
        activations=activations.split(",") if activations else (),
        **options,
    )
    click.echo(printable(str(conversion)))
