"""Which cases a kernel in C is given, here or on a board."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from conformance.errors import InputError
from conformance.files.convention_files import convention_named
from conformance.runtimes.kernel.layers import gate_storage
from conformance.suite.cases.base import Case
from conformance.suite.cases.forward.space import FORWARD
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.recurrent import RecurrentCase
from conformance.suite.check import Check

# A kernel computes one step of one row. Any other value of these keys would test our loop around it, and pass for that.
_NOT_THE_KERNELS: dict[str, Any] = {
    "dtype": "float32",
    "direction": "forward",
    "lengths": "none",
    "layers": 1,
    "projection": 0,
    "layout": 0,
    "bias": True,
    "initial": "all",
    "outputs": "all",
    "fed": "",
    "shapes": "static",
    "threads": 1,
    "memory": "contiguous",
    "written_out": "none",
    "packed": False,
}
_MOST_PRODUCTS = 50_000_000  # for one gate. Cases beyond this are large by their rows, which only repeat the same step
_WIDE: dict[str, Any] = {"steps": 2, "batch": 1, "hidden_size": 521}  # stands in for those, against a fixed buffer
# Input and hidden sizes that tell which of the two loses the tail of a loop, and at what width. The small come first.
_BOARD_SIZES = (
    *((4, 4), (8, 8), (16, 16), (6, 4), (4, 6), (7, 8), (8, 7), (12, 8), (8, 12)),
    *((18, 4), (4, 17), (4, 16), (16, 4), (1, 1), (9, 8), (8, 9)),
)
_BOARD_VALUES: tuple[dict[str, Any], ...] = (
    {"preactivation": 200.0, "hidden_size": 8},
    {"preactivation": 12.0, "hidden_size": 8},
    {"cell_state": 1000.0},
    {"clip": 0.8},
    {"peepholes": True},
    {"coupled": True},
    {"activations": "Sigmoid Relu Tanh"},
    {"activations": "HardSigmoid(0.2, 0.5) Tanh Tanh"},
)


def for_a_kernel(cases: Sequence[Case]) -> list[Case]:
    """Return the cases that test nothing but a kernel's own work."""
    chosen = [case for case in cases if _is_for_a_kernel(case)]
    if not chosen:
        raise InputError(
            "none of the selected cases is for a kernel, which computes one step in float32: it has no directions, "
            "lengths, stacked layers or omitted inputs"
        )
    return chosen


def with_kernel_cases(catalogue: Sequence[Case]) -> list[Case]:
    """Return the catalogue and the further cases whose sizes tell more of a kernel's loops."""
    listed = {case.id for case in catalogue}
    wide = ({"cell": cell, **_WIDE} for cell in FORWARD.cells)
    further = [*board_cases(), *(LayerCase(**keys) for keys in wide)]
    return [*catalogue, *(case for case in further if case.id not in listed)]


def on_a_kernel(checks: Sequence[Check], catalogue: Sequence[Case]) -> list[Check]:
    """Return those of a compiled kernel's checks that test it, each to be diagnosed in the kernel's own terms."""
    chosen, stored = set(for_a_kernel([check.case for check in checks])), set(catalogue)
    storage = gate_storage(convention_named(dict(checks[0].target.options)["convention"]))
    return [
        replace(check, gate_storage=storage, golden_source=check.golden_source if check.case in stored else None)
        for check in checks
        if check.case in chosen
    ]


def _is_for_a_kernel(case: Case) -> bool:
    keys = case.features
    if not isinstance(case, RecurrentCase) or case.family not in ("forward", "step"):
        return False
    if not 0 < case.steps * case.batch * case.hidden_size * (case.input_size + case.hidden_size) <= _MOST_PRODUCTS:
        return False
    return all(keys.get(key, value) == value for key, value in _NOT_THE_KERNELS.items())


def board_cases() -> list[LayerCase]:
    """Return small cases for a board's flash, the most telling first. Their goldens are computed, not stored."""
    changes: list[dict[str, Any]] = [{}]
    changes += [{"steps": 3, "batch": 3, "input_size": 4, "hidden_size": 4, **values} for values in _BOARD_VALUES]
    changes += [{"steps": 3, "batch": 2, "input_size": inputs, "hidden_size": units} for inputs, units in _BOARD_SIZES]
    every = ({"cell": cell, **keys} for keys in changes for cell in FORWARD.cells)
    return [LayerCase(**keys) for keys in every if not LayerCase.conflict(keys)]
