"""The loop around a streaming model as people write it, right and wrong. It runs on onnxruntime alone."""

import numpy as np
import onnxruntime

FAULTS = {  # and the name that each should get
    "never": "state.not-carried-between-calls",
    "late": "state.fed-late.1",
    "swapped": "state.fed-h-c-swapped",
    "c-lost": "state.not-carried-between-calls.c",
    "reset-7": "state.reset-every-7",
    "reset-20": "state.reset-every-20",
    "reset-after-9": "state.reset-every-9",
    "twice": "state.left-over",
    "warmed-up": "state.left-over",
}


def log_of(model, inputs, states, sources, fault="", mixed=None, steady=None):
    """Every output of every call, and the states that were fed. `mixed` does to the states what `fault` names."""
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    names, calls = [port.name for port in session.get_outputs()], len(next(iter(inputs.values())))

    def call(number, state):
        feed = {name: frames[number] for name, frames in inputs.items()} | (steady or {}) | state
        outputs = dict(zip(names, session.run(None, feed), strict=True))
        return outputs, {port: outputs[name] for port, name in sources.items()}

    state = waiting = states
    for number in range({"twice": calls, "warmed-up": 5}.get(fault, 0)):
        state = call(number, state)[1]
    log = []
    for number in range(calls):
        if fault in ("reset-7", "reset-20") and number % int(fault[6:]) == 0:
            state = states
        outputs, new = call(number, state)
        log.append(outputs | state)
        if fault == "late":
            state, waiting = waiting, new
        elif fault == "reset-after-9" and number % 9 == 0:
            state = states
        elif fault != "never":
            state = mixed(new) if mixed else new
    return {name: np.stack([entry[name] for entry in log]) for name in log[0]}
