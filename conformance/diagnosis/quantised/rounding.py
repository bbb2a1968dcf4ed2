"""What a quantised model's rounding should do to its outputs, and what it does."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx

from conformance.attribution.rounding.noise import Noise, rms
from conformance.errors import InputError
from conformance.graphs.quant_params import QuantParams
from conformance.graphs.quantised.model import QuantisedModel
from conformance.reference.arithmetic import EXACT
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.devices.grids import Scaled
from conformance.reference.forward import run
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, Program, drive

_DRAWS = 8
_DAMAGE = 3.0  # times the error of rounding; an input a little past its calibrated range gives less
_TIE = 1.7  # steps of reach, which give an rms of one step
_STIRRING = 0.05  # steps of 8 bits or more: enough to make the signals round differently in each draw
_DYNAMIC = DeviceArithmetic(inputs=Scaled(8, "affine"), hidden=Scaled(8, "affine"))


# Takes a form of the model, and gives its program for any values of the weights. Feeding them spares preparing it anew.
Prepare = Callable[[onnx.ModelProto], Callable[[Tensors], Program]]


def dithered(model: QuantisedModel, same_weights: bool = False) -> Iterator[Tensors]:
    """Yield draws of what the weights may have been rounded from. With `same_weights` they are only stirred."""
    random = np.random.default_rng(0)
    for _ in range(_DRAWS):
        moved = {}
        for weight in model.weights:
            reach = np.where(weight.ties, _TIE, _stirring(weight.params) if same_weights else 0.5)
            values = weight.values + weight.steps * random.uniform(-reach, reach, weight.codes.shape)
            moved[weight.name] = weight.as_used(values)
        yield moved


def _stirring(params: QuantParams) -> float:
    """Return how many steps to move a weight by. Coarse codes go no further than 8-bit integers would."""
    bits = params.limits.nmant + 2 if params.is_float else params.limits.bits
    return float(_STIRRING * 2.0 ** min(0, bits - 8))


def outputs_of(model: QuantisedModel, program: Program) -> Tensors:
    """Return a program's outputs, with the model's signals rounded.

    `program` runs a form of the model that rounds its signals. The recurrent nodes' own are rounded here.
    """

    def compute(call: LayerCall) -> Tensors:
        return run(call.layer, call.feed, arithmetic=_DYNAMIC if call.node in model.recurrent else EXACT)

    return drive(program(), compute)


class SimulatedRounding:
    """Simulates a quantised model's rounding, to tell how far that may move its outputs."""

    def __init__(self, model: QuantisedModel, prepare: Prepare, dequantised: Tensors, same_weights: bool) -> None:
        """`dequantised` holds the outputs of the form that rounds no signal, as far as they are of interest.

        With `same_weights`, the other side is known to have these very codes, so only signals may differ.
        """
        if model.unread and not same_weights:
            raise InputError(
                f"cannot tell what rounding should do to this model: {model.unread[0]} has a scale that is "
                "computed, or integers that are changed before they reach it; check the model on a runtime, with "
                "--runtime"
            )
        self.model, self.dequantised, self._prepare = model, dequantised, prepare
        self._same_weights = same_weights

    def _shift(self, program: Program) -> Tensors:
        outputs = outputs_of(self.model, program)
        with np.errstate(invalid="ignore"):
            return {
                name: np.where(np.isfinite(dequantised), outputs[name] - dequantised, 0)
                for name, dequantised in self.dequantised.items()
            }

    @cached_property
    def _draws(self) -> list[Tensors]:
        program_for = self._prepare(self.model.form("rounded"))
        shifts = (self._shift(program_for(values)) for values in dithered(self.model, self._same_weights))
        return [{name: np.nan_to_num(error, posinf=0, neginf=0) for name, error in shift.items()} for shift in shifts]

    @cached_property
    def shift_as_written(self) -> Tensors:
        """How far the outputs move with saturation, and with every scale as it is stored."""
        return self._shift(self._prepare(self.model.form("written"))(self.model.values))

    @property
    def _has_fixed_scales(self) -> bool:
        return any(signal.params for signal in self.model.signals)

    @property
    def is_damaged(self) -> bool:
        """Whether its signals lose far more than rounding takes."""
        if not self._has_fixed_scales:
            return False
        shift = self.shift_as_written
        return not all(rms([shift[name]]) <= _DAMAGE * rms(draw[name] for draw in self._draws) for name in shift)

    @cached_property
    def noise(self) -> Noise:
        if self.is_damaged or not self._has_fixed_scales:
            return Noise(self._draws)
        # Some saturation is part of any calibration, and gives a few errors well above the others.
        shift = self.shift_as_written
        return Noise([{name: _larger(error, shift[name]) for name, error in draw.items()} for draw in self._draws])

    def __str__(self) -> str:
        return words_for(self.model)


def _larger(first: Array, second: Array) -> Array:
    """Return the first array, with the second's values where they exceed all of its own.

    Only far outliers are taken over, lest the noise as a whole grow.
    """
    return np.where(np.abs(second) > np.abs(first).max(initial=0.0), second, first)


def words_for(model: QuantisedModel) -> str:
    parts = []
    if weights := [weight.params for weight in model.weights if not weight.is_bias]:
        parts.append(f"{_coarsest(weights)} weights")
    if model.signals or model.recurrent:
        parts.append(f"{_coarsest([signal.params for signal in model.signals] or [None])} activations")
    return " and ".join(parts) or "quantised"


def _coarsest(all_params: Sequence[QuantParams | None]) -> str:
    """Name the coarsest, such as "8-bit" or "4-bit float". None stands for a range that is chosen at each call."""
    bits, is_integer = min((params.limits.bits, not params.is_float) if params else (8, True) for params in all_params)
    return f"{bits}-bit" if is_integer else f"{bits}-bit float"
