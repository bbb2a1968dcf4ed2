"""Draws a case from a seed, and says what a diagnosis made of it."""

import numpy as np
from onnx import numpy_helper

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


def cell_diagnosed(module, x, model, fault, outputs, at_fault, **options):
    """Return the word for the diagnosis, and the result. An exporter may rename a tensor, so its values identify it."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    parameters = [module.get_parameter(name).detach().numpy() for name in at_fault]
    names = {name for name, values in stored.items() for wanted in parameters if _has_the_values(values, wanted)}

    def is_right(causes):
        return {cause.node for cause in causes} == names and all(fault in cause.change for cause in causes)

    def how_named(diagnosis):
        if any(map(is_right, diagnosis.alternatives or [diagnosis.causes])):
            return "named among alternatives" if diagnosis.alternatives else "named"
        return None

    result = conformance.diagnose(model, {"x": x}, outputs, **options)
    return of_a_known_fault(result.diagnosis, how_named), result


def _has_the_values(values, wanted):
    """Whether a stored tensor is the parameter, in any layout. A rate of decay may be stored as it is used."""
    forms = (wanted, -np.exp(wanted)) if values.size == wanted.size else ()
    return any(np.allclose(np.sort(values.ravel()), np.sort(form.ravel())) for form in forms)
