"""`conformance list`."""

import json
from pathlib import Path

import click

from conformance.cli import options
from conformance.reports.text import printable


@click.command("list")
@options.pattern
@options.models
@click.option("--long", "is_long", is_flag=True, help="Also show the exports that each case runs through.")
@click.option("--json", "as_json", is_flag=True, help="Print each case's id, exports and features as JSON.")
def command(pattern: str | None, models: Path | None, is_long: bool, as_json: bool) -> None:
    """Show the cases, one id on each line."""
    from conformance.suite.catalogue.loading import load_catalogue
    from conformance.suite.catalogue.locations import locate
    from conformance.suite.catalogue.selection import select

    folder = locate(models).models
    cases = select(load_catalogue(folder), pattern)
    rows = [(case, [export or "native" for export in case.traits.exports]) for case in cases]
    if as_json:
        click.echo(
            json.dumps([{"id": c.id, "exports": exports, "features": c.features} for c, exports in rows], indent=1)
        )
    elif is_long:
        click.echo(printable("\n".join(f"{case.id}\t{' '.join(exports)}" for case, exports in rows)))
    else:
        click.echo(printable("\n".join(case.id for case in cases)))
    click.echo(printable(f"{len(cases)} cases in {folder}"), err=True)
