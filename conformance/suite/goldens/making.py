"""Computing a case's golden."""

from conformance.errors import InputError
from conformance.suite.cases.base import Case, Golden
from conformance.suite.cases.seeded import SeededCase


def measured_golden(case: Case) -> Golden:
    return case.completed(case.golden())


def unmeasured_golden(case: Case) -> Golden:
    """Return a golden that judges a runtime as the measured one does, for a third of the work."""
    assert isinstance(case, SeededCase)
    given = case.given()
    return case.completed(Golden.unmeasured(given, case.expect(given)))


def is_fair(case: Case, golden: Golden) -> bool:
    """Return whether the case passes its vetting. That costs several checks, so ask only of one that failed."""
    try:
        case.vet(golden)
    except InputError:
        return False
    return True
