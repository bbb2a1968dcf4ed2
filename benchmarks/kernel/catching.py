"""python -m benchmarks.kernel.catching   For each bug, the first case of the default catalogue that it fails.

Nothing is diagnosed, so all bugs take minutes, where a whole run for each takes an hour.
"""

import sys

from conformance.attribution.observation import Observation
from conformance.execution.pool import Crash
from conformance.runtimes.base import Target
from conformance.runtimes.registry import open_runtime
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.plan import checks_for
from testing.kernel import BUGS


def fails(check):
    seen = check.observe()
    if not isinstance(seen, Observation):
        return isinstance(seen, Crash)
    return bool(seen.memory_faults) or not check.compare(seen).comparison.passes


def first_failure(name, cases, golden):
    """The cases that share most with the bug's own example go first."""
    target, example = Target(f"testing.kernel:{name}"), BUGS[name].shown_by
    promised = open_runtime(target).capabilities
    fair = [case for case in cases if all(getattr(promised, need) for need in case.traits.needs)]
    fair.sort(key=lambda case: -len(example.keys() & case.definition.keys()))
    return next((check.case.id for check in checks_for(fair, [target], ["node"], golden) if fails(check)), None)


def main():
    locations = locate()
    cases, caught = load_catalogue(locations.models), 0
    for name in BUGS:
        case = first_failure(name, cases, locations.golden)
        caught += case is not None
        print(f"{name}: {case or 'MISSED'}", flush=True)
    print(f"{caught} of {len(BUGS)} caught")
    return caught < len(BUGS)


if __name__ == "__main__":
    sys.exit(main())
