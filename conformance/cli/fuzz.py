"""`conformance fuzz`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from conformance.cli import options
from conformance.cli.sections import Sectioned
from conformance.files.atomic import refuse_overwriting, write_text
from conformance.reports.text import printable
from conformance.wording import counted


@click.command(
    "fuzz",
    cls=Sectioned,
    sections={
        "Most used": "--runtime --provider --seconds --cases --seed --save",
        "What fails the run": "--known --shipped-known",
        "How runtimes are run": "--export --provider-option --optimization --timeout",
    },
)
@options.targets
@click.option("--export", "exports", type=options.EXPORT, multiple=True, help="Default: node and scan. Repeatable.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, max=1e6, min_open=True),
    help="How long to search. Default: 60, unless --cases is given. Shrinking the last failure can add 20.",
)
@click.option("--cases", type=click.IntRange(min=1), help="How many cases to draw. The run is then repeatable.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed tries the same cases.")
@click.option("--save", type=options.PATH, metavar="FILE.toml", help="Write the failures as cases, for `run --models`.")
def command(save: Path | None, **chosen: Any) -> None:
    """Try random models on a runtime, and shrink and diagnose each distinct failure."""
    from conformance.fuzzing.campaign import fuzz
    from conformance.reports.finding_text import account, label
    from conformance.suite.catalogue.loading import entry_for
    from conformance.suite.results.findings import party_of

    refuse_overwriting([save], chosen["known_deviations"])
    campaign = fuzz(**chosen)
    for case, result in campaign.failures:
        heading = f"{label(result).capitalize()}: {party_of(result)}, in {result.case} (export: {result.setup})"
        lines = [heading, *account(result), "", "As a catalogue entry:", *entry_for(case).splitlines()]
        click.echo("\n".join(map(printable, lines)) + "\n")
    if save and campaign.failures:
        write_text(save, "\n".join(dict.fromkeys(entry_for(case).strip() + "\n" for case, _ in campaign.failures)))
        click.echo(printable(f"Wrote the failing cases to {save}."))
    tally = Counter("passed" if result.status == "pass" else label(result) for result in campaign.results)
    outcomes = ", ".join(f"{outcome}: {number}" for outcome, number in tally.most_common()) or "none ran"
    checks = counted(len(campaign.results), "check")
    click.echo(f"Seed {chosen['seed']}: {counted(campaign.cases, 'random case')}, {checks} ({outcomes}).")
    verdict = f"Found {counted(len(campaign.failures), 'distinct failure')}."
    if not campaign.conforms and not campaign.failures:
        verdict += " Nothing passed, so nothing is shown to conform."
    click.echo(f"Interrupted before the search was over. {verdict}" if campaign.interrupted else verdict)
    raise SystemExit(130 if campaign.interrupted else int(not campaign.conforms))
