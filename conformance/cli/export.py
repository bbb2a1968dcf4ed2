"""`conformance export`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from conformance.cli import options
from conformance.errors import InputError
from conformance.reports.text import printable
from conformance.wording import counted

if TYPE_CHECKING:
    from conformance.suite.catalogue.locations import Locations


@click.command("export")
@click.argument("folder", metavar="DIR", type=options.PATH)
@options.pattern
@options.where
@click.option(
    "--export",
    type=click.Choice(["node", "scan"]),
    default="node",
    show_default=True,
    help="As RNN, GRU and LSTM nodes, or as a Scan.",
)
@click.option(
    "--convention", metavar="NAME", help="The layout of the weights: for --board, or for .npy arrays that are added."
)
@click.option("--board", is_flag=True, help="Write C source for a board with no files: small cases, in 256 KB.")
@click.option("--catalogue", is_flag=True, help="With --board, take the built-in cases instead, whatever their size.")
@options.models
@options.golden
def command(
    folder: Path,
    pattern: str | None,
    where: str | None,
    export: Literal["node", "scan"],
    convention: str | None,
    board: bool,
    catalogue: bool,
    models: Path | None,
    golden: Path | None,
) -> None:
    """Write the built-in cases as test data, for a runtime that Python cannot call."""
    from conformance.suite.case_files import write_test_data
    from conformance.suite.catalogue.loading import load_catalogue
    from conformance.suite.catalogue.locations import locate
    from conformance.suite.catalogue.selection import select

    locations = locate(models, golden)
    if board:
        if export != "node":
            raise InputError("--board writes C source, and no ONNX model; leave out --export")
        _for_a_board(folder, pattern, where, convention, locations if catalogue or models else None)
        return
    cases = select(load_catalogue(locations.models), pattern, where=where)
    written = write_test_data(folder, cases, locations, export, convention)
    rest = ""
    if written < len(cases):
        rest = f"; the other {len(cases) - written} cannot be written as such files"
    click.echo(printable(f"Wrote {written} of {len(cases)} cases to {folder}{rest}."))
    click.echo("Run each model, and save each result beside its inputs, as output_0.pb, Y.npy or Y.bin. Then run:")
    click.echo(printable(f"  {shlex.join(['conformance', 'run', '--outputs', str(folder), *locations.flags])}"))


def _for_a_board(
    folder: Path, pattern: str | None, where: str | None, convention: str | None, catalogue: "Locations | None"
) -> None:
    from conformance.files.convention_files import convention_named
    from conformance.frameworks.presets import framework_with_layout
    from conformance.runtimes.kernel import DEFAULT_CONVENTION
    from conformance.suite.board_files import DEFAULT_BYTES, write_board_files
    from conformance.suite.case_files import require_empty
    from conformance.suite.cases.layer import LayerCase
    from conformance.suite.catalogue.loading import load_catalogue
    from conformance.suite.catalogue.selection import select
    from conformance.suite.kernels import board_cases, for_a_kernel

    require_empty(folder)
    framework = framework_with_layout(convention_named(convention or DEFAULT_CONVENTION))
    selected = select(load_catalogue(catalogue.models) if catalogue else board_cases(), pattern, where=where)
    cases = [case for case in for_a_kernel(selected) if isinstance(case, LayerCase) and case.fits_files]
    count, size, left_out = write_board_files(folder, cases, framework, None if catalogue else DEFAULT_BYTES)
    weights = f"with the weights in the {framework.name} convention"
    click.echo(printable(f"Wrote {counted(count, 'case')} to {folder}, {weights}: {size / 1000:,.0f} KB of flash."))
    if left_out:
        click.echo(f"{left_out} more did not fit in 256 KB. To make room, choose a cell, as in --where cell=lstm.")
    click.echo("Build its main.c with your kernel, and save what the board prints as serial.log. Then run:")
    words = ["conformance", "run", "--outputs", "serial.log", *(catalogue.flags if catalogue else ())]
    click.echo(printable(f"  {shlex.join(words)}"))
