"""Seeded cases: with named faults, with none, and with a fault that has no name."""

from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from testing.faults import GENERATORS, Fault
from testing.models import Model, draw_model
from testing.port import run_model
from testing.unknown_faults import UNKNOWN_FAULTS

# A planted fault has to move the saved outputs by this share of their size, on top of any of the others.
VISIBLE = {"float32": 1e-3, "float16": 5e-2}


@dataclass
class Case:
    model: Model
    port: Model
    observed: dict[str, np.ndarray]
    planted: frozenset[tuple[str, str]] = frozenset()  # (node, name)
    label: str = ""
    plantings: tuple["Planting", ...] = ()

    @property
    def is_repairable(self):
        """Whether the port is itself an ONNX model: only weights and attributes were edited."""
        return not any(any(node.quirks) or node.before or node.after for node in self.port.nodes)


@dataclass
class Planting:
    fault: Fault
    depths: list[int]
    side: int | None

    @property
    def name(self):
        return self.fault.name + ("" if self.side is None else ("@forward", "@backward")[self.side])


def planted(model, plantings):
    port = replace(model, nodes=[deepcopy(node) for node in model.nodes])
    for planting in plantings:
        for node in (port.nodes[depth] for depth in planting.depths):
            planting.fault.edit(node, node.sides if planting.side is None else [planting.side])
    return port


def distance(first, second):
    """The largest difference in any output, as a share of that output's size."""
    return max(
        np.abs(first[name].astype(float) - second[name]).max() / max(np.abs(second[name]).max(), 1e-6) for name in first
    )


def is_tame(outputs):
    return all(1e-3 < np.abs(tensor).max() < 100 for tensor in outputs.values())


def faulty_case(seed):
    """One to three faults, each of which shows in what was saved."""
    random = np.random.default_rng([1, seed])
    count = 1 + seed % 3
    while True:
        model = draw_model(random, np.float16 if random.random() < 0.15 else np.float32)
        for _ in range(4):
            plantings = draw_plantings(model, random, count)
            port = planted(model, plantings)
            observed = run_model(port)
            fewer = (rest for size in reversed(range(count)) for rest in combinations(plantings, size))
            least = VISIBLE[model.inputs["X"].dtype.name]
            if is_tame(observed) and all(distance(run_model(planted(model, rest)), observed) > least for rest in fewer):
                return Case(model, port, observed, names_of(model, plantings), plantings=tuple(plantings))


def names_of(model, plantings):
    return frozenset((model.nodes[depth].name, planting.name) for planting in plantings for depth in planting.depths)


def draw_plantings(model, random, count, generators=GENERATORS):
    found = {}
    while len(found) < count:
        position, depth = random.integers(len(generators)), int(random.integers(len(model.nodes)))
        node = model.nodes[depth]
        if faults := list(generators[position](node, model.feed(depth), random)):
            weights = np.array([fault.weight for fault in faults], dtype=float)
            fault = faults[random.choice(len(faults), p=weights / weights.sum())]
            one_sided = fault.one_sided and len(node.sides) == 2 and random.random() < 0.25
            # Which way W and R can be joined depends on each layer's own sizes.
            everywhere = random.random() < 0.5 and not fault.name.endswith(("-first", "layout.swapped"))
            depths = list(range(len(model.nodes))) if everywhere else [depth]
            if fault.name.startswith("state.omitted"):  # a decoder that is given a state omits none
                depths = [level for level in depths if "h" not in model.feed(level)]
            if fault.lowest_only:
                depths = [0]
            found[position] = Planting(fault, depths, int(random.integers(2)) if one_sided else None)
    return [found[position] for position in sorted(found)]


def sound_case(seed):
    """Half are float16, a fifth chaotic, and a third come from the NumPy loop rather than from onnxruntime."""
    random = np.random.default_rng([2, seed])
    dtype, chaotic = (np.float32, np.float16)[seed % 2], seed % 5 == 0
    while True:
        view = random.choice(["all", "Y", "Y_h"], p=[0.5, 0.3, 0.2]) if chaotic else None
        model = draw_model(random, dtype, view, random.uniform(4, 10) if chaotic else None)
        port = deepcopy(model)
        if seed % 3 == 0:
            for node in port.nodes:
                node.quirks = [{"loop": True}] * 2
        if is_tame(observed := run_model(port)):
            return Case(model, port, observed, label=f"{dtype.__name__}, chaotic: {chaotic}")


def strange_case(seed):
    random = np.random.default_rng([3, seed])
    unknown_fault = UNKNOWN_FAULTS[seed % len(UNKNOWN_FAULTS)]
    while True:
        model = draw_model(random, np.float16 if random.random() < 0.15 else np.float32)
        port = planted(model, [])
        node = port.nodes[random.integers(len(port.nodes))]
        unknown_fault(node, random)
        observed, sound = run_model(port), run_model(model)
        if is_tame(sound) and not distance(observed, sound) <= VISIBLE[model.inputs["X"].dtype.name]:
            return Case(model, port, observed, label=unknown_fault.__name__.replace("_", " "))
