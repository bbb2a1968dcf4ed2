"""`conformance selftest`."""

from collections import Counter
from pathlib import Path

import click

from conformance.cli import options
from conformance.reports.text import printable


@click.command("selftest")
@click.option("-k", "pattern", default="", metavar="TEXT", help="Only the faults with this in their name.")
@options.models
@options.golden
@options.jobs
@click.option("-v", "--verbose", is_flag=True, help="List every fault, with the case that caught it.")
def command(pattern: str, models: Path | None, golden: Path | None, jobs: int | None, verbose: bool) -> None:
    """Plant every known mistake, and count those that the built-in cases catch and name."""
    from conformance.reports.progress import progress_bar
    from conformance.suite.catalogue.locations import locate
    from conformance.suite.selftest import selftest

    locations = locate(models, golden)
    click.echo(printable(str(locations)))
    with progress_bar("Planting") as progress:
        trials = selftest(locations, pattern, jobs, progress)
    for trial in trials:
        if verbose or trial.outcome not in ("named", "ambiguous"):
            click.echo(printable(str(trial)))
    counts = Counter(trial.outcome for trial in trials)
    kinds = len({trial.fault.partition(".")[0] for trial in trials})
    click.echo(
        f"Planted {len(trials)} faults of {kinds} kinds. Caught: {len(trials) - counts['missed']}. Named correctly: "
        f"{counts['named']}, and {counts['ambiguous']} more as one of several causes that fit. "
        f"Not named: {counts['unnamed']}. Named wrongly: {counts['misnamed']}."
    )
    raise SystemExit(int(bool(counts["missed"] or counts["misnamed"])))
