"""`conformance run`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conformance.cli import options
from conformance.cli.sections import Sectioned
from conformance.errors import InputError
from conformance.files.atomic import refuse_overwriting
from conformance.reports.text import printable
from conformance.suite.interruption import Interrupted, one_interruption
from conformance.wording import counted

if TYPE_CHECKING:
    from conformance.suite.results.report import Report


def _shard(context: click.Context, parameter: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", value)
    if not found:
        raise click.BadParameter(f"expected I/N, such as 2/4; found {value!r}")
    return int(found[1]), int(found[2])


@click.command(
    "run",
    cls=Sectioned,
    sections={
        "Most used": "-k --where --runtime --provider --quick --verbose",
        "Reports": "--html --json --junit --markdown --reproducers",
        "What fails the run": "--baseline --known --write-known --shipped-known --strict",
        "Which cases": "--project --catalogue --export --shard --models --golden",
        "Your own code": "--kernel --convention --outputs",
        "How runtimes are run": "--provider-option --optimization --timeout --jobs --boundaries",
    },
)
@options.targets
@click.option(
    "--export",
    "exports",
    type=options.EXPORT,
    multiple=True,
    help="How models become ONNX: node and scan are built directly, the rest by exporters. "
    "Default: all but keras. Repeatable.",
)
@options.pattern
@options.where
@click.option("--quick", is_flag=True, help="Only about 60 of the built-in cases, each with one feature.")
@click.option(
    "--strict", is_flag=True, help="Fail on everything but a pass, even a known bug or an unsupported feature."
)
@options.project
@options.catalogue
@options.models
@options.golden
@click.option(
    "--shard", metavar="I/N", callback=_shard, help="Run only part I of N, as in 2/4, to split a run over machines."
)
@options.jobs
@click.option(
    "--boundaries/--no-boundaries",
    default=True,
    help="Whether to run further models, to find out which a fault affects. Default: run them.",
)
@options.report_files
@options.baseline
@click.option(
    "--write-known", type=options.PATH, metavar="FILE", help="Add each failure to this file of known deviations."
)
@click.option(
    "--reproducers", type=options.PATH, metavar="DIR", help="Write a script that shows each fault, for a bug report."
)
@click.option(
    "--kernel",
    type=options.PATH,
    metavar="FILE.c",
    multiple=True,
    help="Compile your kernel with CC and CFLAGS, and check it in place of a runtime. Repeat it for further files.",
)
@click.option(
    "--convention", metavar="NAME", help="How the kernel's weights are stored: a preset or a TOML file. Default: onnx."
)
@click.option(
    "--outputs",
    type=options.PATH,
    metavar="PATH",
    help="Run nothing, and check what you saved for the cases from `export`: its folder, or a board's printout.",
)
@options.verbose
def command(
    baseline: Path | None,
    write_known: Path | None,
    reproducers: Path | None,
    outputs: Path | None,
    verbose: bool,
    **chosen: Any,
) -> None:
    """Run your models, or the built-in cases, on each runtime, and name the cause of each mismatch.

    Outputs are compared with goldens: expected outputs that were computed in float64. In a folder with a
    conformance.toml, its models are run. Anywhere else, the built-in cases are.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers compute; idle threads here would spin beside them
    from conformance.suite.catalogue.locations import locate
    from conformance.suite.catalogue.scope import Scope, scope_of

    if outputs or chosen["kernel"]:
        scope = Scope(locate(chosen["models"], chosen["golden"]))
    else:
        scope = scope_of(chosen["project"], chosen["models"], chosen["golden"], chosen["catalogue"])
    files = {kind: chosen.pop(kind) for kind in ("json", "junit", "markdown", "html")}
    inputs = [baseline, outputs, *chosen["kernel"], chosen["convention"] and Path(chosen["convention"])]
    if any(files.values()):
        refuse_overwriting(files.values(), [*chosen["known_deviations"], *inputs, *scope.files()])
    if write_known:
        refuse_overwriting([*files.values(), write_known], inputs)
    earlier = None
    if baseline:
        from conformance.reports.stored.reading import read_report

        earlier = read_report(baseline, f"the baseline {baseline}")
    click.echo(printable(str(scope) if verbose else f"Checking {scope.in_brief}."))
    colour = False if os.environ.get("NO_COLOR") else None
    with one_interruption() as hold:
        report = _report(outputs, chosen, hold)
        if earlier:
            report = report.against(earlier)
        from conformance.reports import terminal
        from conformance.reports.files import write_reports

        try:
            write_reports(report, files)
        except InputError:  # the results are still worth reading
            click.echo(terminal.render(report, verbose), color=colour)
            raise
        body, _, verdict = terminal.render(report, verbose).rpartition("\n")
        click.echo(body, color=colour)
    try:
        if not report.partial:
            _write_for_faults(report, reproducers, write_known)
    finally:
        click.echo(verdict, color=colour)
    raise SystemExit(130 if report.partial else report.exit_status)


def _write_for_faults(report: "Report", reproducers: Path | None, write_known: Path | None) -> None:
    if reproducers:
        from conformance.reports.reproducers import write_reproducers

        written = write_reproducers(report, reproducers)
        click.echo(printable(f"Wrote {counted(len(written), 'bug report')} to {reproducers}, a folder for each."))
    if write_known:
        from conformance.suite.results import writing_known

        count = writing_known.write_known(report, write_known)
        advice = " Fill in the `reason` of each." if count else ""
        click.echo(printable(f"Added {counted(count, 'known bug')} to {write_known}.{advice}"))


def _report(outputs: Path | None, chosen: dict[str, Any], hold: Callable[[], None]) -> "Report":
    from conformance.reports.progress import progress_bar
    from conformance.suite.runner import run

    try:
        with progress_bar("Checking") as show:

            def progress(done: int, total: int) -> None:
                if done == total:
                    hold()  # nothing is left to cut short, and a signal would cost the whole report
                show(done, total)

            if outputs:
                from conformance.suite.saved_outputs import judge_outputs

                return judge_outputs(outputs, progress=progress, **chosen)
            return run(progress=progress, on_unusable=_say_at_once, **chosen)
    except Interrupted as interruption:
        return interruption.report


def _say_at_once(model: str, reason: str) -> None:
    click.echo(printable(f"{model}: {reason}"), err=True)
