"""`conformance export`."""

import shlex
from pathlib import Path
from typing import Literal

import click

from conformance.cli import options
from conformance.reports.text import printable


@click.command("export")
@click.argument("folder", metavar="DIR", type=options.PATH)
@options.pattern
@click.option(
    "--export",
    type=click.Choice(["node", "scan"]),
    default="node",
    show_default=True,
    help="As RNN, GRU and LSTM nodes, or as a Scan.",
)
@click.option(
    "--convention", metavar="NAME", help="Also write .npy arrays, with the weights in this framework's layout."
)
@options.models
@options.golden
def command(
    folder: Path,
    pattern: str | None,
    export: Literal["node", "scan"],
    convention: str | None,
    models: Path | None,
    golden: Path | None,
) -> None:
    """Write the built-in cases as test data, for a runtime that Python cannot call."""
    from conformance.suite.case_files import write_test_data
    from conformance.suite.catalogue.loading import load_catalogue
    from conformance.suite.catalogue.locations import locate
    from conformance.suite.catalogue.selection import select

    locations = locate(models, golden)
    cases = select(load_catalogue(locations.models), pattern, None)
    written = write_test_data(folder, cases, locations, export, convention)
    rest = ""
    if written < len(cases):
        rest = f"; the other {len(cases) - written} cannot be written as such files"
    click.echo(printable(f"Wrote {written} of {len(cases)} cases to {folder}{rest}."))
    click.echo("Run each model, and save each result beside its inputs, as output_0.pb, Y.npy or Y.bin. Then run:")
    click.echo(printable(f"  {shlex.join(['conformance', 'run', '--outputs', str(folder), *locations.flags])}"))
