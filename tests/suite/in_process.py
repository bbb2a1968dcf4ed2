"""A run of chosen cases with no workers, which is quicker where no runtime dies."""

from conformance.runtimes.base import Target
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.goldens.making import measured_golden
from conformance.suite.jobs import Examine
from conformance.suite.results.report import Report
from conformance.suite.scheduling import run_checks


class NoPool:
    def __init__(self):
        self.jobs = []

    def run(self, jobs):
        self.jobs += jobs
        return enumerate(job() for job in jobs)

    @property
    def searches(self):
        return [job for job in self.jobs if isinstance(job, Examine) and job.known_causes.search_share]


def report_on(runtime, *keys, export="node", pool=None, asks=True, **settings):
    cases = [LayerCase(**case_keys) for case_keys in keys]
    checks = [Check(case, measured_golden(case), Target(runtime), export, **settings) for case in cases]
    done = sorted(
        run_checks(pool or NoPool(), checks, (lambda *_: False) if asks else None), key=lambda entry: entry[0]
    )
    return Report(
        tuple(result for _, _, result in done),
        {"versions": {}, "targets": []},
        {case.id: case.features for case in cases},
        asked=((runtime, "cpu"),),
        checks=tuple(checks),
    )
