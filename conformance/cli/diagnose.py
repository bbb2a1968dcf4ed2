"""`conformance diagnose`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conformance.cli.made_up_options import seed_option, size_option
from conformance.cli.options import verbose
from conformance.cli.sections import Sectioned
from conformance.cli.weight_options import WEIGHT_FLAGS, weight_options

if TYPE_CHECKING:
    from conformance.diagnosis.result import DiagnoseResult

_FILE = click.Path(path_type=Path)
_MORE = "Add --verbose for each runtime's whole report."


@click.command(
    "diagnose",
    cls=Sectioned,
    sections={
        "Most used": "--inputs --outputs --against --fix --runtime --provider",
        "For a model that is called frame by frame": "--stream --carry",
        "For a port that is approximate on purpose": "--accept --tolerance",
        "Reports": "--verbose --html --json --junit",
        "For bare weights, with no ONNX file": f"--convention --save-convention --batch-first {WEIGHT_FLAGS}",
        "For made-up inputs, when there are no --inputs": "--size --seed",
        "How long to search": "--thorough --seconds",
    },
)
@click.argument("model", type=_FILE)
@click.option(
    "--inputs", type=_FILE, metavar="FILE", help="The inputs: .npz, .npy, .pt, .csv, .wav, printed numbers and more."
)
@click.option(
    "--outputs", type=_FILE, metavar="FILE", help="What your port gave for those inputs. Some of the outputs will do."
)
@click.option(
    "--against", type=_FILE, metavar="WEIGHTS", help="Compare with the checkpoint or model that MODEL was made from."
)
@click.option(
    "--convention",
    metavar="NAME",
    help="How the weights are laid out, if their names do not show it: pytorch, keras and so on, or FILE.toml.",
)
@click.option(
    "--save-convention",
    type=_FILE,
    metavar="FILE.toml",
    help="Write the layout that was found, to use as --convention.",
)
@click.option(
    "--fix",
    type=_FILE,
    metavar="FIXED.onnx",
    help="Write an ONNX model that gives your port's outputs, or avoids the runtime's bug.",
)
@click.option("--json", "json_file", type=_FILE, metavar="FILE", help="Write the diagnosis as JSON.")
@click.option("--html", type=_FILE, metavar="FILE", help="Write the diagnosis as a self-contained page.")
@click.option("--junit", type=_FILE, metavar="FILE", help="Write JUnit XML, with a test for each runtime.")
@click.option(
    "--runtime",
    metavar="NAME",
    multiple=True,
    help="A runtime to check, or all.  [default: onnxruntime, or litert for .tflite]",
)
@click.option(
    "--provider", metavar="NAME", multiple=True, help="Where that runtime runs, such as cuda.  [default: cpu]"
)
@click.option("--stream", is_flag=True, help="The arrays' first axis is the calls, and states are fed back.")
@click.option(
    "--carry", metavar="OUT=IN", multiple=True, help="Feed this output back to that input, if the pairs are not found."
)
@size_option
@seed_option
@click.option(
    "--batch-first/--time-first",
    default=None,
    help="Whether the input is [batch, time, features] or [time, batch, features].",
)
@click.option(
    "--accept",
    type=click.Choice(["precision"]),
    multiple=True,
    help="Exit with 0 if the only difference is rounding, as from float16, int8 or a fast tanh.",
)
@click.option(
    "--tolerance",
    type=float,
    metavar="ERROR",
    help="Exit with 0 if no cause is named and no value is off by more than this.",
)
@click.option("--seconds", type=float, metavar="S", help="Stop the search for a cause sooner than its usual 30 s.")
@click.option("--thorough", is_flag=True, help="Search ten times as long.")
@verbose
@weight_options
def command(
    model: Path, json_file: Path | None, html: Path | None, junit: Path | None, verbose: bool, **options: Any
) -> None:
    """Name the reason why a recurrent model's numbers differ.

    \b
    Your port gives other numbers:
      conformance diagnose MODEL.onnx --inputs in.npz --outputs out.npz [--fix FIXED.onnx]
    An export may differ from its checkpoint:
      conformance diagnose MODEL.onnx --against model.pt --convention pytorch [--fix FIXED.onnx]
    A runtime may compute the model wrongly:
      conformance diagnose MODEL.onnx [--provider cuda] [--runtime NAME]... [--fix FIXED.onnx]
    The model is called frame by frame, with its state fed back:
      conformance diagnose MODEL.onnx --stream --inputs in.npz --outputs out.npz
    You have weights, and no ONNX file:
      conformance diagnose WEIGHTS [--convention NAME] --inputs in.npz --outputs out.npz

    The exit status is 0 if the outputs match, or differ only as you have allowed, and otherwise 1.
    """
    from conformance.api import diagnose
    from conformance.diagnosis.arrays.model_loading import files_read
    from conformance.files.atomic import refuse_overwriting, write_text
    from conformance.reports.diagnosis import report, searching

    if json_file or html or junit:
        read = files_read(model, options["inputs"], options["outputs"], options["against"], options["convention"])
        refuse_overwriting([json_file, html, junit, options["fix"], options["save_convention"]], read)
    result = diagnose(model, on_difference=lambda place: click.echo(searching(place)), **options)
    advice = _advice(result)
    click.echo(report(result, verbose, advice if verbose or not result.runtimes else [*advice, _MORE]))
    if json_file:
        write_text(json_file, json.dumps(result.to_json(), indent=2) + "\n")
    if html:
        from conformance.reports.diagnosis_page import render_diagnosis

        write_text(html, render_diagnosis(result, model.name, advice))
    if junit:
        from conformance.reports import diagnosis_junit

        name = ".".join([*options["runtime"], *options["provider"]]) or "diagnose"
        write_text(junit, diagnosis_junit.render(result, model.name, name))
    raise SystemExit(int(not result.conforms))


def _advice(result: "DiagnoseResult") -> list[str]:
    """Return the advice to try --fix, where a runtime is at fault and it was not given."""
    results = [row.result for row in result.runtimes] or [result]
    wrong = dict.fromkeys(one.runtime for one in results if one.runtime and one.diagnosis.is_named)
    wrong |= dict.fromkeys(f"{row.runtime} ({row.provider})" for row in result.runtimes if row.obstacle == "refused")
    if not wrong or result.repair:
        return []
    return [f"Add --fix fixed.onnx to look for an equivalent model that is right on {', '.join(wrong)}."]
