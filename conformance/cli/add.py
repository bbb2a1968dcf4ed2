"""`conformance add`."""

import shlex
from pathlib import Path
from typing import Any

import click

from conformance.cli import options
from conformance.errors import InputError


@click.command("add")
@click.argument("files", metavar="[MODEL.onnx]", nargs=-1)
@click.option(
    "--module", metavar="PACKAGE.MODULE:FACTORY", help="A torch module's class, or a function that makes one."
)
@click.option("--weights", metavar="FILE", help="The module's checkpoint.")
@click.option("--onnx", metavar="FILE", help="The ONNX or .tflite file that ships. Without it, the module is exported.")
@click.option("--inputs", metavar="FILE", multiple=True, help="Recorded inputs, or a pattern. Default: made up.")
@click.option("--stream", is_flag=True, help="The inputs' first axis is the calls, and states are fed back.")
@click.option("--name", metavar="NAME", help="The model's name in reports. Default: that of its file or class.")
@options.project
def command(files: tuple[str, ...], name: str | None, project: Path | None, **table: Any) -> None:
    """Put a model of your own under test, with an entry in conformance.toml.

    \b
      conformance add model.onnx --inputs 'samples/*.npz'
      conformance add --module speech.nets:Kws --weights kws.pt --onnx kws.onnx
    """
    from conformance.reports.text import printable
    from conformance.suite.catalogue.locations import PROJECT_FILE
    from conformance.suite.projects.adding import add

    # A shell turns `--inputs samples/*.npz` into one file for the option, and further arguments.
    models = [file for file in files if file.lower().endswith((".onnx", ".tflite")) or not table["inputs"]]
    table["inputs"] = [*table["inputs"], *(file for file in files if file not in models)]
    models += filter(None, [table["onnx"]])
    if len(models) > 1 or not (models or table["module"]):
        raise InputError("add takes one model: an ONNX or .tflite file, a --module, or both")
    table["onnx"] = models[0] if models else None
    path = project or Path(PROJECT_FILE)
    name, entry = add(path, name, {key: table[key] for key in ("module", "weights", "onnx", "inputs", "stream")})
    flags = ["--project", str(project)] if project else []
    click.echo(
        printable(f"Added to {path}:\n\n{entry}\n\nNext, store its expected outputs (its golden), and check it:")
    )
    for words in (["regenerate-golden", *flags, "-k", name], ["run", *flags]):
        click.echo(printable(f"  conformance {shlex.join(words)}"))
