"""`conformance list`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from conformance.cli import options
from conformance.reports.text import printable
from conformance.wording import counted

if TYPE_CHECKING:
    from conformance.suite.cases.base import Case

_EXAMPLE = "gru-after-sig+relu-h19-nan-op14-f32"


@click.command("list")
@options.pattern
@options.where
@options.project
@options.catalogue
@options.models
@click.option("--long", "is_long", is_flag=True, help="Also show the exports that each case runs through.")
@click.option("--json", "as_json", is_flag=True, help="Print each case's id, exports and features as JSON.")
def command(
    pattern: str | None,
    where: str | None,
    project: Path | None,
    catalogue: bool,
    models: Path | None,
    is_long: bool,
    as_json: bool,
) -> None:
    """Show the cases, one id on each line."""
    from conformance.suite.catalogue.scope import scope_of
    from conformance.suite.catalogue.selection import select

    scope = scope_of(project, models, None, catalogue)
    folder, cases = scope.locations.models, select(scope.cases(), pattern, where=where)
    rows = [(case, [export or "native" for export in case.traits.exports]) for case in cases]
    if as_json:
        click.echo(
            json.dumps([{"id": c.id, "exports": exports, "features": c.features} for c, exports in rows], indent=1)
        )
    elif is_long:
        click.echo(printable("\n".join(f"{case.id}\t{' '.join(exports)}" for case, exports in rows)))
    else:
        click.echo(printable("\n".join(case.id for case in cases)))
    legend = [] if as_json else _legend(cases)
    click.echo(printable("\n".join([f"{counted(len(cases), 'case')} in {folder}", *legend])), err=True)


def _legend(cases: Sequence["Case"]) -> list[str]:
    """Return what the parts of one of these ids mean."""
    from conformance.suite.cases.id_parts import explained

    example = next((case for case in cases if case.id == _EXAMPLE), cases[0])
    if example.traits.model:
        return ["An id is a model's name, and which of its samples the case runs."]
    if not (parts := explained(example)):
        return []
    width = max(map(len, parts))
    lines = ["", f"An id lists what differs from the defaults. In {example.id}:"]
    lines += [f"  {part:{width}}  {meaning}" for part, meaning in parts.items()]
    return [*lines, "Give another id to -k to have it explained."] if len(cases) > 1 else lines
