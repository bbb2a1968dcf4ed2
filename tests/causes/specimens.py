"""Small programs that between them are offered every registered edit."""

from dataclasses import replace
from functools import cache

import numpy as np

from conformance.attribution.problem import Problem
from conformance.causes import Situation
from conformance.frameworks.chains.chain import Chain
from conformance.frameworks.chains.links import (
    FUNCTIONS,
    Dense,
    Function,
    Recurrent,
    Reversal,
    SkipEnd,
    SkipStart,
    StepMasking,
)
from conformance.reference.layer import Feed
from conformance.reference.program import LayerCall, evaluate
from conformance.reference.stream import Shown, Slot, Stream
from conformance.suite.cases.gradient import GradientCase
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.layer_diagnosis import problem_of
from conformance.suite.cases.shard import ShardCase
from conformance.suite.cases.step import MaskCase
from conformance.suite.cases.stream import StreamCase


def drawn(case):
    return case.draw(np.random.RandomState(0))


def layers(**keys):
    case = LayerCase(**keys)
    network = case.network(drawn(case))
    right = evaluate(lambda: network.run(network.example))
    return problem_of(network, network.example, network.in_layout(right), Problem.precision)


def of_program(program, **options):
    return Problem(program, evaluate(program), **options)


def multi_call(case):
    given = drawn(case)
    return of_program(lambda: case.program(given))


def gradients():
    case = GradientCase(cell="gru-after", direction="bidirectional")
    problem = of_program(case.backward_program(case.golden()))
    return replace(problem, limits=dict.fromkeys(problem.observed, 1e-5))


def with_head():
    inner, head = layers(cell="rnn", direction="bidirectional"), np.random.RandomState(0).normal(size=(6, 3))

    def program():
        Y = (yield from inner.program())["Y"]
        return {"logits": Y.sum(axis=1) @ head[:5] + head[5], "others": Y[:, 0] @ head[1:] + head[0]}

    return of_program(program)


def chain():
    random, (call,) = np.random.RandomState(0), layers(cell="rnn").calls
    X = call.feed.X.copy()
    X[2, 0] = X[4:, 1] = 0
    (upper,) = layers(cell="rnn", input_size=5, seed=1).calls
    links = (
        StepMasking(0.0, name="masking"),
        Recurrent(call.layer, name="lower", keys=("lower",)),
        Recurrent(upper.layer, name="upper", keys=("upper",)),
        Reversal(),
        SkipStart(name="skip"),
        Dense(random.normal(size=(5, 5)), random.normal(size=5), name="dense", keys=("dense",)),
        Function(FUNCTIONS["softsign"], name="softsign"),
        SkipEnd(name="skip"),
    )
    return of_program(Chain(tuple(replace(link, is_stated=True) for link in links), X))


def logged_stream():
    """Two LSTM layers, called once for each step."""
    calls = layers(layers=2, steps=5, batch=1).calls

    def step(inputs):
        def program():
            X, outputs = inputs["X"], {}
            for call in calls:
                h, c = f"{call.node}.h", f"{call.node}.c"
                reply = yield LayerCall(call.node, call.layer, Feed(X, None, inputs[h], inputs[c]))
                X = reply["Y"][:, 0]
                outputs |= {h: reply["Y_h"], c: reply["Y_c"]}
            return outputs | {"out": X}

        return program

    random = np.random.RandomState(0)
    slots = [Slot(f"{call.node}.{role}", np.arange(5), call.node, role) for call in calls for role in "hc"]
    first = {slot.port: random.uniform(-1, 1, (1, 1, 5)) for slot in slots}
    frames = [{"X": frame[None]} for frame in calls[0].feed.X]
    return Stream(step, frames, first, {port: port for port in first}, {"out": Shown("out")}, slots)


def reset_once(stream):
    def wrapper(history):
        return history[0] if len(history) == 3 else history[-1]

    return Problem(stream, evaluate(replace(stream, wrapper=wrapper)))


def second_run(stream):
    ends = {port: log[-1] for port, log in evaluate(stream.giving_states()).items()}
    return Problem(stream, evaluate(replace(stream, first=ends)))


def capped(problem, name, limit):
    return replace(problem, observed=problem.observed | {name: problem.observed[name].clip(-limit, limit)})


def showing(problem, edit):
    """For the edits that are offered only where the outputs hint at them."""
    return replace(problem, observed={"Y": edit(problem.observed["Y"])})


def cut_short(Y):
    return np.where(np.arange(len(Y))[:, None, None, None] < np.array([6, 4, 2, 5])[:, None], Y, 0)


def dropped(Y):
    return 2 * Y * np.random.RandomState(0).randint(2, size=Y.shape)


@cache
def problems():
    return [
        with_head(),
        layers(),
        layers(cell="rnn", layout=1, initial="none"),
        layers(cell="rnn", layers=2, direction="bidirectional", steps=3),
        showing(layers(cell="rnn"), cut_short),
        showing(layers(cell="rnn"), dropped),
        showing(layers(cell="rnn", steps=30), lambda Y: Y * (np.arange(30) < 27)[:, None, None, None]),
        multi_call(StreamCase()),
        multi_call(MaskCase()),
        multi_call(ShardCase(batch=6)),
        gradients(),
        chain(),
        of_program(logged_stream()),
        reset_once(logged_stream()),
        second_run(logged_stream()),
        capped(layers(scale=3.0), "Y_c", 1.2),
        capped(layers(cell="rnn", activations="Relu", scale=2.0), "Y", 1.5),
        showing(layers(scale=4.0), lambda Y: 0.97 * Y),
        showing(layers(non_finite="inf-c"), lambda Y: np.nan * Y),
        layers(cell="rnn", activations="ThresholdedRelu(0.5)", clip=0.5),
    ]


def situation(problem):
    observed = problem.observed
    return Situation(problem.program, problem.calls, problem.plain_outputs, observed, list(observed), problem.layout)
