"""`bisect`: finds the release of a runtime in which the results of some cases became what they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.version import InvalidVersion, Version

from conformance.errors import InputError, UnavailableError
from conformance.execution.targets import provider_names
from conformance.runtimes.releases import NoIndexError, releases_of
from conformance.suite.results.report import Report
from conformance.suite.runner import run


@dataclass
class Bisection:
    runtime: str
    reports: dict[str, Report] = field(default_factory=dict)  # by release
    skipped: dict[str, str] = field(default_factory=dict)  # the releases that do not install or start, and why
    before: str = ""
    after: str = ""  # the first release that gives what the last does. With no change, the two are the ends
    between: list[str] = field(default_factory=list)  # skipped, so the change may be in one of them

    @property
    def has_found_a_change(self) -> bool:
        return outcome_of(self.reports[self.before]) != outcome_of(self.reports[self.after])


def outcome_of(report: Report) -> list[tuple[object, ...]]:
    """Return what counts as the same results. A refusal in other words is still a refusal."""
    return [(r.case, r.setup, r.status, r.subjects if r.diagnosis else ()) for r in report.results]


def bisect(
    runtime: str, first: str | None, last: str | None, on_release: Callable[[str, str], None], **options: Any
) -> Bisection:
    """Return the change, with both sides. `options` are those of `run`, and `on_release` hears of each one tried."""
    if "==" in runtime:
        raise InputError("bisect takes a runtime's name alone; give its releases with --from and --to")
    releases = _within(releases_of(runtime, provider_names(options["providers"])[0]), first, last)
    found = Bisection(runtime)

    def works(release: str) -> bool:
        """Run a release once, and drop it from the releases if it does not install or start."""
        if release not in found.reports:
            try:
                report = run(runtimes=[f"{runtime}=={release}"], boundaries=False, shipped_deviations=False, **options)
            except NoIndexError:
                raise
            except UnavailableError as error:
                found.skipped[release] = str(error)
                releases.remove(release)
                on_release(release, f"skipped, as {error}")
                return False
            if report.unusable:
                raise InputError(" ".join(f"{model}: {reason}" for model, reason in report.unusable.items()))
            found.reports[release] = report
            on_release(release, ", ".join(dict.fromkeys(result.status for result in report.results)))
        return True

    for end in (-1, 0):
        while releases and not works(releases[end]):
            pass
    if len(releases) < 2:
        raise UnavailableError(f"fewer than two of these releases of {runtime} install and start here")
    found.before, found.after = releases[0], releases[-1]
    while found.has_found_a_change and (
        inner := releases[releases.index(found.before) + 1 : releases.index(found.after)]
    ):
        if works(middle := inner[len(inner) // 2]):
            if outcome_of(found.reports[middle]) == outcome_of(found.reports[found.after]):
                found.after = middle
            else:
                found.before = middle
    skipped = sorted(found.skipped, key=Version)
    found.between = [name for name in skipped if Version(found.before) < Version(name) < Version(found.after)]
    return found


def _within(releases: Sequence[str], first: str | None, last: str | None) -> list[str]:
    try:
        chosen = [r for r in releases if Version(first or r) <= Version(r) <= Version(last or r)]
    except InvalidVersion as error:
        raise InputError(f"--from and --to take a release such as 1.22.0: {error}") from error
    if len(chosen) < 2:
        raise InputError(f"--from and --to have to span two releases; there are {', '.join(releases) or 'none'}")
    return chosen
