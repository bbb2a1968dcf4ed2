"""The options of commands that make up a model's inputs."""

import re
from typing import Any

import click


def _sizes(context: click.Context, option: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    sizes = {}
    for setting in settings:
        name, _, value = setting.rpartition("=")
        if not name or not re.fullmatch(r"[1-9][0-9]{0,9}([x,][1-9][0-9]{0,9})*", value):
            raise click.BadParameter(
                f"expected NAME=SIZE or INPUT=SHAPE, as in batch=4 or audio=1x512; found {setting!r}"
            )
        shape = [int(size) for size in re.split("[x,]", value)]
        sizes[name] = shape if len(shape) > 1 else shape[0]
    return sizes


size_option = click.option(
    "--size",
    "sizes",
    metavar="NAME=SIZE",
    multiple=True,
    callback=_sizes,
    help="A dynamic size of made-up inputs, as in batch=4, or an input's shape, as in audio=1x512.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The random seed of made-up inputs."
)
