"""`conformance inspect`."""

import json
from pathlib import Path
from typing import Any

import click

from conformance.cli.sections import Sectioned
from conformance.cli.weight_options import WEIGHT_FLAGS, weight_options


@click.command(
    "inspect",
    cls=Sectioned,
    sections={"Most used": "--verbose --json", "For bare weights, with no ONNX file": f"--convention {WEIGHT_FLAGS}"},
)
@click.argument("model", type=click.Path(path_type=Path))
@click.option("-v", "--verbose", is_flag=True, help="Give each fault's version, condition and way round.")
@click.option("--json", "json_file", type=click.Path(path_type=Path), metavar="FILE", help="Write the list as JSON.")
@click.option(
    "--convention",
    metavar="NAME",
    help="How the weights are laid out, if their names do not show it: pytorch, keras and so on, or FILE.toml.",
)
@weight_options
def command(
    model: Path, verbose: bool, json_file: Path | None, convention: str | None, raw_dtype: str | None, **options: Any
) -> None:
    """List a model's recurrent layers, and the known runtime faults that they meet.

    MODEL is any file that `diagnose` reads: an ONNX or .tflite model, a checkpoint, safetensors, a Keras, RTNeural or
    NAM model, or arrays. It is not run.
    """
    from conformance.diagnosis.arrays.model_loading import files_read
    from conformance.diagnosis.deployed.inspection import inspect_file
    from conformance.files.atomic import refuse_overwriting, write_text
    from conformance.reports.text import printable

    if json_file:
        refuse_overwriting([json_file], files_read(model, convention))
    unpacking = {name: value for name, value in options.items() if value not in (None, ())}
    found = inspect_file(model, convention, raw_dtype, unpacking)
    click.echo(printable(found.text(str(model), verbose)))
    if json_file:
        write_text(json_file, json.dumps(found.to_json(), indent=2) + "\n")
