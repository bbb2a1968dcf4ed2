"""`conformance bisect`."""

from typing import Any

import click

from conformance.cli import options
from conformance.cli.sections import Sectioned
from conformance.reports.text import printable


@click.command(
    "bisect",
    cls=Sectioned,
    sections={
        "Most used": "--runtime -k --from --to --provider",
        "Which cases": "--project --catalogue --export --models --golden",
    },
)
@click.option("--runtime", required=True, metavar="NAME", help="The runtime whose releases are tried.")
@click.option("-k", "pattern", required=True, metavar="CASE", help="A case's id, or a model of your project.")
@click.option("--from", "first", metavar="VERSION", help="The oldest release. Default: the oldest that runs here.")
@click.option("--to", "last", metavar="VERSION", help="The newest release. Default: the newest.")
@click.option("--provider", metavar="NAME", default="cpu", show_default=True, help="Such as cuda.")
@click.option("--export", "exports", type=options.EXPORT, multiple=True, help="Default: all but keras. Repeatable.")
@options.project
@options.catalogue
@options.models
@options.golden
def command(runtime: str, first: str | None, last: str | None, provider: str, **chosen: Any) -> None:
    """Find the release of a runtime in which a case or a model changed, and show both sides.

    Releases are installed into the cache, and those that do not install or start are skipped. The exit status is 0 if
    a change is found, and 1 if the first and the last release give the same.
    """
    from conformance.reports import terminal
    from conformance.suite.bisecting import bisect

    def tell(release: str, outcome: str) -> None:
        click.echo(printable(f"{runtime} {release}: {outcome}"))

    found = bisect(runtime, first, last, tell, providers=[provider], **chosen)
    for release in (found.before, found.after) if found.has_found_a_change else (found.after,):
        click.echo(f"\nWith {printable(runtime)} {release}:\n{terminal.render_findings(found.reports[release])}")
    if not found.has_found_a_change:
        click.echo(printable(f"\nNo change: {runtime} {found.before} and {found.after} give the same results."))
        raise SystemExit(1)
    where = " or ".join([*found.between, found.after])
    click.echo(
        printable(f"\nIt changed in {runtime} {where}. The last release that behaves the old way is {found.before}.")
    )
