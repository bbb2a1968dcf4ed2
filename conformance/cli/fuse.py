"""`conformance fuse`."""

from pathlib import Path
from typing import Any

import click

from conformance.cli.made_up_options import seed_option, size_option


@click.command("fuse")
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--inputs", type=click.Path(path_type=Path), metavar="FILE", help="Check and time it on these inputs.")
@click.option("--provider", metavar="NAME", default="cpu", show_default=True, help="Where to time it, such as cuda.")
@size_option
@seed_option
def command(model: Path, out: Path, inputs: Path | None, provider: str, sizes: dict[str, Any], seed: int) -> None:
    """Replace loops and unrolled steps with RNN, GRU and LSTM nodes, which run faster.

    OUT has the same inputs and outputs as MODEL. Both are run and timed on onnxruntime, and OUT is written only if they
    agree.
    """
    from conformance.diagnosis.arrays.matching import NamedArrays, load_arrays
    from conformance.diagnosis.arrays.model_loading import files_read
    from conformance.diagnosis.deployed.fusing import fuse
    from conformance.execution.targets import targets_for
    from conformance.files.atomic import refuse_overwriting
    from conformance.files.models import read_model
    from conformance.graphs.inlining import with_recurrence_inlined
    from conformance.reports.text import printable

    refuse_overwriting([out], files_read(model, inputs))
    given = NamedArrays({}, {}) if inputs is None else load_arrays(inputs, "input")
    target = targets_for(["onnxruntime"], [provider], {}, None)[0]
    click.echo(printable(fuse(with_recurrence_inlined(read_model(model)), out, given, target, sizes, seed)))
