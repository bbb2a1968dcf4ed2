"""Draws a case from a seed, and says what a diagnosis made of it."""

import numpy as np

import conformance
from testing.cases import distance
from testing.operators import attention, convolution
from testing.scoring import SAME_FUNCTION, of_a_known_fault


def case_for(seed):
    """Three in four are of linear attention."""
    random, kind = np.random.default_rng([24, seed]), attention if seed % 4 else convolution
    return kind.case_of(kind.drawn(random), random), random


def diagnosed(case, fault, **options):
    """Return the word for the diagnosis of a planted fault, and the result."""
    observed = case.port(fault)

    def how_named(diagnosis):
        answers = [[cause.change for cause in causes] for causes in diagnosis.alternatives or [diagnosis.causes]]
        if [fault.removesuffix(".past")] in answers:
            return "named" if len(answers) == 1 else "named among alternatives"
        # The port has one fault for several names, as a state that is not shown is only ever read transposed.
        for name in (answer[0] for answer in answers if len(answer) == 1):
            if name in case.faults and distance(case.port(name), observed) < SAME_FUNCTION["float32"]:
                return "named as an equivalent"
            if name == f"{fault}.present" or (fault == "scale.query.all-heads" and name.startswith("scale.query.")):
                return "named as an equivalent"
        return None

    result = conformance.diagnose(case.model, case.inputs, observed, **options)
    return of_a_known_fault(result.diagnosis, how_named), result
