"""`conformance inspect`."""

import json
from pathlib import Path

import click


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--json", "json_file", type=click.Path(path_type=Path), metavar="FILE", help="Write the list as JSON.")
def command(model: Path, json_file: Path | None) -> None:
    """List an ONNX model's recurrent layers, and what is known to go wrong with them.

    A layer may be a node, the body of a Loop or Scan, unrolled steps, or a single step with state ports. The model is
    not run.
    """
    from conformance.diagnosis.arrays.model_loading import files_read
    from conformance.diagnosis.deployed.inspection import inspect
    from conformance.files.atomic import refuse_overwriting, write_text
    from conformance.files.models import read_model
    from conformance.graphs.inlining import with_recurrence_inlined
    from conformance.reports.text import printable

    if json_file:
        refuse_overwriting([json_file], files_read(model))
    found = inspect(with_recurrence_inlined(read_model(model)))
    click.echo(printable(str(found)))
    if json_file:
        write_text(json_file, json.dumps(found.to_json(), indent=2) + "\n")
