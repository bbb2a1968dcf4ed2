"""`conformance report`."""

import os
from pathlib import Path

import click

from conformance.cli import options
from conformance.files.atomic import refuse_overwriting


@click.command("report")
@click.argument("sources", metavar="REPORT.json...", type=options.PATH, nargs=-1, required=True)
@options.baseline
@options.report_files
@options.verbose
def command(sources: tuple[Path, ...], baseline: Path | None, verbose: bool, **files: Path | None) -> None:
    """Show or merge the JSON reports of earlier runs, or compare them with a baseline.

    They may come from parts of one run, or from other machines or runtimes. Reports that contradict each other are
    refused, as when one case has two definitions. The exit status is that of all the results together.
    """
    from conformance.reports import terminal
    from conformance.reports.files import write_reports
    from conformance.reports.stored.merging import merge
    from conformance.reports.stored.reading import read_report

    refuse_overwriting(files.values(), [*sources, baseline])
    report = merge({str(path): read_report(path) for path in sources})
    if baseline:
        report = report.against(read_report(baseline, f"the baseline {baseline}"))
    try:
        write_reports(report, files)
    finally:
        click.echo(terminal.render(report, verbose), color=False if os.environ.get("NO_COLOR") else None)
    raise SystemExit(report.exit_status)
