"""What each of a quantised model's computed tensors loses, on real inputs."""

from typing import NamedTuple

import numpy as np

from conformance.attribution.rounding.noise import rms
from conformance.causes import Change
from conformance.causes.quantisation import SATURATED, WRONG_SCALE, WRONG_ZERO_POINT, about
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.diagnosis.quantised.rounding import outputs_of
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.quant_params import QuantParams
from conformance.graphs.quantised.model import QuantisedModel
from conformance.graphs.quantised.tensors import RoundedSignal
from conformance.reference.devices.grids import Scaled
from conformance.reference.layer import Array, Tensors

_BEYOND_ROUNDING = 3.0  # steps of rms error; rounding gives 0.3


class SignalLoss(NamedTuple):
    signal: RoundedSignal
    values: Array
    kept: Array

    @property
    def share(self) -> float:
        """The rms of the loss, as a share of the signal's."""
        return rms([np.nan_to_num(self.kept - self.values, nan=np.inf, posinf=np.inf)]) / (rms([self.values]) or np.inf)

    @property
    def clipped(self) -> float:
        """The share of its values that lie outside its range."""
        if self.signal.params is None or not self.values.size:
            return 0.0
        params = self.signal.params
        low, high, step = (params.spread(bound, self.values.shape) for bound in (*params.ends, np.abs(params.scale)))
        return float(np.mean((self.values < low - step) | (self.values > high + step)))

    @property
    def fault(self) -> Change | None:
        made, read, name = self.signal.params, self.signal.read_as, self.signal.source
        if made is None:
            return None
        if rms([self.kept - self.values]) <= _BEYOND_ROUNDING * rms([made.steps(made.encode(self.values))]):
            return None
        if read is not None:
            name = name.removesuffix("_QuantizeLinear_Output")
            if scales := self._differing(made, read, made.scale, read.scale):
                words = f"It is quantised with the scale {scales[0]:.3g} and read with {scales[1]:.3g}."
                return about(WRONG_SCALE, name, words)
            if points := self._differing(made, read, made.zero_point, read.zero_point):
                words = f"It is quantised with the zero point {points[0]:g} and read with {points[1]:g}."
                return about(WRONG_ZERO_POINT, name, words)
        low, high = float(made.ends[0].max()), float(made.ends[1].min())
        return about(
            SATURATED,
            name.removesuffix("_QuantizeLinear_Input"),
            f"Its scale and zero point cover {low:.3g} to {high:.3g}, but it reaches from {self.values.min():.3g} to "
            f"{self.values.max():.3g}: {self.clipped:.0%} of its values are cut off.",
        )

    def _differing(
        self, made: QuantParams, read: QuantParams, written: Array, taken: Array
    ) -> tuple[float, float] | None:
        """The two scales or zero points at the value where they differ most, if they differ."""
        shape = self.values.shape
        first, second = np.broadcast_arrays(made.spread(written, shape), read.spread(taken, shape))
        at = np.abs(first - second).argmax()
        return None if first.flat[at] == second.flat[at] else (float(first.flat[at]), float(second.flat[at]))


def signal_losses(model: QuantisedModel, inputs: Tensors) -> list[SignalLoss]:
    """The one that loses most comes first. Those inside a Loop, Scan or If are left out."""
    form = model.form("rounded")
    top = {name for node in form.graph.node for name in node.output}
    signals = [signal for signal in model.signals if signal.result in top and not signal.is_fused]
    wanted = list(dict.fromkeys(signal.source for signal in signals))
    if not wanted:
        return []
    fed = inputs | model.values
    outputs = outputs_of(model, Interpreter(form, wanted, fed, evaluators=Evaluators()).program(fed))
    losses = []
    for signal in signals:
        values = np.nan_to_num(np.asarray(outputs[signal.source], np.float64))
        if signal.rectified:
            values = np.maximum(values, 0.0)
        if signal.params is None:
            kept = Scaled(8, "affine")(values)
        else:
            kept = (signal.read_as or signal.params).decode(signal.params.encode(values))
        losses.append(SignalLoss(signal, values, kept))
    return sorted(losses, key=lambda loss: -loss.share)
