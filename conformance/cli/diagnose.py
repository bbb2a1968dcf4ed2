"""`conformance diagnose`."""

import json
from pathlib import Path
from typing import Any

import click

from conformance.cli.made_up_options import seed_option, size_option
from conformance.cli.weight_options import weight_options

_FILE = click.Path(path_type=Path)


@click.command("diagnose")
@click.argument("model", type=_FILE)
@click.option("--inputs", type=_FILE, metavar="FILE", help="The inputs, under the graph's names.")
@click.option("--outputs", type=_FILE, metavar="FILE", help="What the other implementation gave; any subset will do.")
@click.option("--against", type=_FILE, metavar="WEIGHTS", help="The weights that the model was made from.")
@click.option("--convention", metavar="NAME", help="A preset or FILE.toml, for weights that do not show their own.")
@click.option("--save-convention", type=_FILE, metavar="FILE.toml", help="Write the convention that was found.")
@click.option("--fix", type=_FILE, metavar="FIXED.onnx", help="Write a model that the two sides agree on.")
@click.option("--json", "json_file", type=_FILE, metavar="FILE", help="Write the diagnosis as JSON.")
@click.option("--html", type=_FILE, metavar="FILE", help="Write the diagnosis as a self-contained page.")
@click.option("--junit", type=_FILE, metavar="FILE", help="Write JUnit XML, with a test for each runtime.")
@click.option("--runtime", metavar="NAME", multiple=True, help="A runtime to check, or all.  [default: onnxruntime]")
@click.option("--provider", metavar="NAME", multiple=True, help="Its provider, such as cuda.  [default: cpu]")
@click.option("--stream", is_flag=True, help="The arrays' first axis is the calls, and states are fed back.")
@click.option("--carry", metavar="OUT=IN", multiple=True, help="For --stream: feed this output back to that input.")
@size_option
@seed_option
@click.option("--batch-first/--time-first", default=None, help="The order of the axes of X, for bare weights.")
@click.option(
    "--accept",
    type=click.Choice(["precision"]),
    multiple=True,
    help="Exit with 0 on this verdict too: a port that is right but for its arithmetic.",
)
@click.option(
    "--tolerance",
    type=float,
    metavar="ERROR",
    help="Exit with 0 if no cause is named and no value is off by more: for a port that approximates on purpose.",
)
@click.option("--seconds", type=float, metavar="S", help="Stop the search for a cause after so long.  [default: never]")
@click.option("--thorough", is_flag=True, help="Try ten times as many sets of changes.")
@weight_options
def command(model: Path, json_file: Path | None, html: Path | None, junit: Path | None, **options: Any) -> None:
    """Name the reason why a recurrent model's numbers differ.

    \b
    From another implementation:
      conformance diagnose MODEL.onnx --inputs in.npz --outputs out.npz [--fix FIXED.onnx]
    From the weights that it was made from:
      conformance diagnose MODEL.onnx --against model.pt --convention pytorch [--fix FIXED.onnx]
    From the float64 reference, on one runtime or several:
      conformance diagnose MODEL.onnx [--provider cuda] [--runtime NAME]... [--fix FIXED.onnx]
    Over a log of calls, each of which is fed the state of the one before:
      conformance diagnose MODEL.onnx --stream --inputs in.npz --outputs out.npz
    With no ONNX file:
      conformance diagnose WEIGHTS [--convention NAME] --inputs in.npz --outputs out.npz

    The exit status is 0 for the verdict `match`, and for what --accept and --tolerance allow.
    """
    from conformance.api import diagnose
    from conformance.diagnosis.arrays.model_loading import files_read
    from conformance.files.atomic import refuse_overwriting, write_text
    from conformance.reports.diagnosis import searching

    if json_file or html or junit:
        read = files_read(model, options["inputs"], options["outputs"], options["against"], options["convention"])
        refuse_overwriting([json_file, html, junit, options["fix"], options["save_convention"]], read)
    result = diagnose(model, on_difference=lambda place: click.echo(searching(place)), **options)
    click.echo(str(result))
    if json_file:
        write_text(json_file, json.dumps(result.to_json(), indent=2) + "\n")
    if html:
        from conformance.reports.diagnosis_page import render_diagnosis

        versions = ", ".join(f"{package} {version}" for package, version in result.versions.items())
        write_text(html, render_diagnosis(result.diagnosis, model.name, f"{result}\n\nVersions: {versions}."))
    if junit:
        from conformance.reports import diagnosis_junit

        name = ".".join([*options["runtime"], *options["provider"]]) or "diagnose"
        write_text(junit, diagnosis_junit.render(result, model.name, name))
    raise SystemExit(int(not result.conforms))
