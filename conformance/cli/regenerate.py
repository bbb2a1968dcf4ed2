"""`conformance regenerate-golden`."""

from pathlib import Path

import click

from conformance.cli import options
from conformance.errors import InputError
from conformance.reports.text import printable

_MOST_LISTED = 20


@click.command("regenerate-golden")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if a golden would change.")
@options.pattern
@options.project
@options.models
@options.golden
@click.option("--prune", is_flag=True, help="Delete the goldens of models and cases that are no longer listed.")
@options.jobs
def command(
    check: bool,
    pattern: str | None,
    project: Path | None,
    models: Path | None,
    golden: Path | None,
    prune: bool,
    jobs: int | None,
) -> None:
    """Compute and store the goldens: the expected outputs, in float64."""
    from conformance.reports.progress import progress_bar
    from conformance.suite.catalogue.scope import scope_of
    from conformance.suite.catalogue.selection import select
    from conformance.suite.goldens.regenerate import regenerate

    if project and models:
        raise InputError("regenerate-golden takes a --project or a catalogue of --models, not both")
    scope = scope_of(project, models, golden, writing=not check)
    locations = scope.locations
    click.echo(printable(str(locations)))
    catalogue = scope.cases()
    with progress_bar("Computing") as progress:
        done = regenerate(
            select(catalogue, pattern), catalogue, locations, check=check, prune=prune, jobs=jobs, progress=progress
        )
    if done.rejected:
        lines = [f"  {name}: {reason}" for name, reason in sorted(done.rejected.items())]
        advice = "Nothing was written."
        if not scope.project:
            advice += (
                " If a case is chaotic (it amplifies rounding) or saturated, lower its `scale` or change its `seed`."
            )
        raise InputError("\n".join(["these cases cannot have a golden:", *lines, advice]))
    if check or scope.project:
        for name, defect in sorted(done.changed.items())[: None if scope.project else _MOST_LISTED]:
            moved = f"; its outputs differ by up to {done.moved[name]:.1e}" if name in done.moved else ""
            state = "is new" if defect == "missing" and not check else f"{'is' if check else 'was'} {defect}"
            click.echo(printable(f"  {name} {state}{moved}"))
    checks = ", ".join(f"{count} against {name}" for name, count in sorted(done.cross_checks.items()))
    if checks:
        click.echo(f"Cross-checked with a second implementation: {checks}.")
    fate = "out of date" if check else "written"
    click.echo(f"Goldens (the expected outputs): {done.unchanged} unchanged, {len(done.changed)} {fate}.")
    if done.orphans:
        fate = "were deleted" if prune and not check else "are kept; --prune deletes them"
        where = "project" if scope.project else "catalogue"
        click.echo(f"{len(done.orphans)} goldens belong to no case in this {where}, and {fate}.")
    if check and done.changed:
        click.echo(printable(f"Store new ones with: {locations.mending_command(pattern)}"))
        raise SystemExit(1)
