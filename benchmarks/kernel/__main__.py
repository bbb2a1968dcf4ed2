"""python -m benchmarks.kernel [BUG[__BUG]...]...   Without names, every bug by itself.

A bug is caught if the run does not conform. It is named wrongly if any result names a kind of cause that the bug does
not list. It is bounded if some boundary has a condition on one of the bug's keys, and no boundary needs another size or
magnitude. For several bugs together, only the findings are shown: one bug may account for another's kind or key.
"""

import os
import sys
from collections import Counter

import conformance
from conformance.suite.results.findings import findings
from testing.kernel import BUGS


def timed_run(name):
    before = os.times()
    report = conformance.run(runtimes=[f"testing.kernel:{name}"], exports=["node"], jobs=1)
    return report, sum(os.times()[:4]) - sum(before[:4])


def outcome_of(bug, report):
    failures = [result for result in report.results if result.fails]
    named = {cause.kind for result in failures if result.diagnosis for cause in result.diagnosis.causes}
    boundaries = {boundary for result in failures for boundary in result.boundaries}
    needed = [condition for boundary in boundaries for condition in boundary.conditions if not condition.is_usual]
    if not failures:
        return "missed"
    if named - set(bug.kinds):
        return "named wrongly"
    if named:
        return "named"
    if {condition.key for condition in needed} & set(bug.keys) and {
        condition.key for condition in needed if condition.range
    } <= set(bug.keys):
        return "bounded"
    return "only caught"


def main(names):
    clean, clean_seconds = timed_run("Sound")
    print(f"Sound: {len(clean.results)} results, conforms: {clean.conforms}, {clean_seconds:.1f} CPU s", flush=True)
    tally = Counter()
    for name in names or BUGS:
        report, seconds = timed_run(name)
        outcome = outcome_of(BUGS[name], report) if name in BUGS else "combined"
        tally[outcome] += 1
        failed = sum(result.fails for result in report.results)
        print(f"{name}: {outcome}; {failed} fail; {seconds / clean_seconds:.2f} of a clean run's time")
        for finding in findings(report):
            print(f"    {finding.subject} x{len(finding.results)}", *finding.boundaries, flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.most_common()))
    return not clean.conforms or bool(tally["missed"] or tally["named wrongly"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
