"""Computing a case's golden."""

from conformance.errors import InputError
from conformance.reference.tolerance import measure_gains
from conformance.suite.cases.base import Case, Golden
from conformance.suite.cases.optional import PartlyStored

_FEW_VALUES = 16  # the largest gain among fewer says little about the next draw's, so more are drawn
_DRAWS, _DRAWS_FOR_FEW = 3, 24


def stored_golden(case: Case) -> Golden:
    """Return what is vetted, cross-checked and stored: the outputs, and each one's gain."""
    given = case.given()
    expected = case.expect(given)
    draws = _DRAWS_FOR_FEW if sum(tensor.size for tensor in expected.values()) < _FEW_VALUES else _DRAWS
    return Golden(given, expected, measure_gains(lambda jitter: case.expect(given, jitter), expected, draws))


def completed(case: Case, stored: Golden) -> Golden:
    """Return a golden as a run has it: with the later calls, if the case makes any."""
    return case.with_later_calls(stored) if isinstance(case, PartlyStored) else stored


def measured_golden(case: Case) -> Golden:
    return completed(case, stored_golden(case))


def unmeasured_golden(case: Case) -> Golden:
    """Return a golden that judges a runtime as the measured one does, for a third of the work."""
    given = case.given()
    return completed(case, Golden.unmeasured(given, case.expect(given)))


def is_fair(case: Case, golden: Golden) -> bool:
    """Return whether the case passes its vetting. That costs several checks, so ask only of one that failed."""
    try:
        case.vet(golden)
    except InputError:
        return False
    return True
