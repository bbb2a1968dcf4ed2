"""Seeded cases on a trained model. Seeds go round the models in turn."""

from functools import cache
from itertools import combinations

import numpy as np

from benchmarks.trained.arithmetic import ARITHMETICS
from benchmarks.trained.faults import GENERATORS
from benchmarks.trained.models import HELD_OUT, MODELS
from benchmarks.trained.port import Pieces, Port
from benchmarks.trained.unknown_faults import UNKNOWN_FAULTS
from testing.cases import VISIBLE, Case, distance, draw_plantings, names_of, planted

ABOVE_ARITHMETIC = 3  # times as far as the arithmetic alone: how far a fault on top of it has to move the output
HELD_OUT_FROM = 100_000  # the first seed that goes round the second set of models
LEAST_STRANGE, MOST_STRANGE = 2e-5, 0.3  # shares of the output's size


@cache
def pieces_of(folder, name):
    return Pieces((MODELS | HELD_OUT)[name](folder))


def model_name(seed):
    names = list(MODELS if seed < HELD_OUT_FROM else HELD_OUT)
    return names[seed % len(names)]


def _drawn(folder, seed, random):
    return Port.drawn(pieces_of(folder, model_name(seed)), random)


def _arithmetic(seed):
    """Over the seeds, every model meets every one."""
    return ARITHMETICS[(seed + seed // len(MODELS)) % len(ARITHMETICS)]


def on_device(port, arithmetic):
    port = planted(port, [])
    for node in port.nodes:
        arithmetic(node)
    return port


def faulty_case(folder, seed, count):
    random = np.random.default_rng([4, count, seed])
    while True:
        model = _drawn(folder, seed, random)
        plantings = draw_plantings(model, random, count, GENERATORS)
        port = planted(model, plantings)
        observed = port.outputs()
        fewer = (planted(model, rest).outputs() for size in range(count) for rest in combinations(plantings, size))
        if _is_finite(observed) and all(distance(outputs, observed) > VISIBLE["float32"] for outputs in fewer):
            return Case(model, port, observed, names_of(model, plantings), plantings=tuple(plantings))


def faulty_device_case(folder, seed):
    random, arithmetic = np.random.default_rng([5, seed]), _arithmetic(seed)
    while True:
        model = _drawn(folder, seed, random)
        plantings = draw_plantings(model, random, 1, GENERATORS)
        port = planted(model, plantings)
        exact, observed = port.outputs(), on_device(port, arithmetic).outputs()
        least = max(VISIBLE["float32"], ABOVE_ARITHMETIC * distance(observed, exact))
        if _is_finite(observed) and distance(model.outputs(), exact) > least:
            return Case(model, port, observed, names_of(model, plantings), arithmetic.__name__, tuple(plantings))


def sound_case(folder, seed):
    """The recurrent nodes run on onnxruntime and in the NumPy loop by turns."""
    model = _drawn(folder, seed, np.random.default_rng([6, seed]))
    port = planted(model, [])
    if seed // len(MODELS) % 2:
        for node in port.nodes:
            node.quirks = [{"loop": True}] * 2
    return Case(model, port, port.outputs())


def sound_device_case(folder, seed):
    model, arithmetic = _drawn(folder, seed, np.random.default_rng([7, seed])), _arithmetic(seed)
    return Case(model, model, on_device(model, arithmetic).outputs(), label=arithmetic.__name__)


def strange_cases(folder, seed):
    """One fault at growing sizes, each with the share by which it moves the output. Half start below any tolerance."""
    random, unknown_fault = np.random.default_rng([8, seed]), UNKNOWN_FAULTS[seed % len(UNKNOWN_FAULTS)]
    is_near = seed // len(MODELS) % 2 == 0
    wanted = LEAST_STRANGE if is_near else np.exp(random.uniform(np.log(3e-3), np.log(MOST_STRANGE)))
    while True:
        model = _drawn(folder, seed, random)
        sound, depth, place = model.outputs(), random.integers(len(model.nodes)), random.integers(2**32)
        for strength in 2.0 ** np.arange(-20, 3):
            port = planted(model, [])
            unknown_fault(port.nodes[depth], np.random.default_rng(place), np.float32(strength))
            observed = port.outputs()
            if wanted <= (moved := distance(observed, sound)):
                yield Case(model, port, observed, label=f"{unknown_fault.__name__} by {moved:.1e}"), moved
        wanted /= 2  # some faults cannot move the output that far


def _is_finite(outputs):
    return all(np.isfinite(tensor).all() for tensor in outputs.values())
