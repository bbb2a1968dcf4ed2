"""`conformance list`."""

import json
from pathlib import Path

import click

from conformance.cli import options
from conformance.reports.text import printable


@click.command("list")
@options.pattern
@options.project
@options.catalogue
@options.models
@click.option("--long", "is_long", is_flag=True, help="Also show the exports that each case runs through.")
@click.option("--json", "as_json", is_flag=True, help="Print each case's id, exports and features as JSON.")
def command(
    pattern: str | None, project: Path | None, catalogue: bool, models: Path | None, is_long: bool, as_json: bool
) -> None:
    """Show the cases, one id on each line."""
    from conformance.suite.catalogue.scope import scope_of
    from conformance.suite.catalogue.selection import select

    scope = scope_of(project, models, None, catalogue)
    folder, cases = scope.locations.models, select(scope.cases(), pattern)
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
