"""The options that say what a file of weights does not, for `convert` and `diagnose`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
_SIZE = click.IntRange(min=1)
WEIGHT_FLAGS = (
    "--cell --module --keys --reset --activations --forget-bias "
    "--input-size --hidden-size --layers --bidirectional --raw-dtype"
)
_OPTIONS = (
    click.option("--cell", type=click.Choice(["rnn", "gru", "lstm"], case_sensitive=False), help="The kind of cell."),
    click.option("--hidden-size", type=_SIZE, metavar="H", help="The number of units, for one flat list of numbers."),
    click.option("--input-size", type=_SIZE, metavar="I", help="The number of inputs, for one flat list of numbers."),
    click.option("--layers", type=_SIZE, metavar="L", help="How many layers are stacked."),
    click.option("--bidirectional/--no-bidirectional", default=None, help="Whether each layer has two directions."),
    click.option(
        "--module",
        "modules",
        metavar="NAME",
        multiple=True,
        help="Take only the keys or ONNX nodes with this in their name. Repeat it for several, first layer first.",
    ),
    click.option(
        "--keys",
        metavar="ROLE=KEY,...",
        multiple=True,
        help="Which arrays make a cell, as in W=a,R=b,Wb=c,Rb=d. Repeat it for each, first layer first.",
    ),
    click.option("--forget-bias", type=float, metavar="B", help="What an LSTM adds to its forget gate at run time."),
    click.option(
        "--reset",
        "reset_after",
        type=click.Choice(["before", "after"]),
        callback=lambda _context, _option, place: None if place is None else place == "after",
        help="Whether a GRU applies its reset gate before or after the product with R. PyTorch: after.",
    ),
    click.option(
        "--activations",
        metavar="LIST",
        callback=lambda _context, _option, names: names.split(",") if names else (),
        help="Gates first, as in hard_sigmoid,tanh. An RNN has one, a GRU two and an LSTM three.",
    ),
    click.option("--raw-dtype", metavar="TYPE", help="The type of the numbers in a raw binary file, such as float32."),
)


def weight_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
