"""NaN and infinity that go astray. Each is named once the runtime has been seen to be right on usual values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np

from conformance.causes.change import Change
from conformance.causes.effects import EditLayers, Observed
from conformance.causes.registry import observed
from conformance.reference.activations import Activation
from conformance.reference.layer import Array, Layer


def _non_finite(label: str, summary: str, remedy: str) -> Change:
    unrepairable = "ONNX's operators treat NaN and infinity in one way only"
    return observed(Change("non-finite", label, (), summary, remedy, effect=Observed(), unrepairable=unrepairable))


SWALLOWED = _non_finite(
    "swallowed",
    "A NaN or infinity in the input or the state is lost: the outputs are finite where they should not be.",
    "Look for a min, a max or a comparison that drops NaN, as in a clamp before exp, or a Relu.",
)
FROM_PADDING = _non_finite(
    "leaked-from-padding",
    "A NaN or infinity in the padding reaches the outputs.",
    "Select with the mask; multiplying by it does not remove a NaN.",
)
ACROSS_ROWS = _non_finite(
    "leaked-across-rows",
    "A NaN or infinity in one row spoils other rows.",
    "Look for a load that runs past the end of a row, or a maximum taken over the whole batch.",
)
SPREAD = _non_finite(
    "spread",
    "A NaN or infinity spreads to outputs of its row that should stay finite.",
    "Look for a product with zero, as with a mask, or a quotient of two infinities, as in a sigmoid made from exp.",
)
OVERFLOW = _non_finite(
    "overflow",
    "Large but finite values give NaN or infinity, where the exact result is finite.",
    "Take exp of negative numbers only, or clamp its argument.",
)

# The inputs between which each way of writing a function stays finite, as multiples of where exp overflows.
_FINITE_BETWEEN = {
    "Tanh": ((-inf, 0.5), (-0.5, inf), (-1.0, 1.0)),  # from exp(2x), from exp(-2x), and as sinh / cosh
    "Sigmoid": ((-inf, 1.0), (-1.0, inf), (-2.0, 2.0)),  # from exp(x), or from one of those tanh at x / 2
}
_SUCH_AS = {"Tanh": "(exp(2x) - 1) / (exp(2x) + 1)", "Sigmoid": "exp(x) / (1 + exp(x))"}
_INSTEAD = {"Tanh": "1 - 2 / (exp(2x) + 1) for tanh", "Sigmoid": "1 / (1 + exp(-x)) for the sigmoid"}
_Spans = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class _Overflowing(Activation):
    """A function that is NaN outside a span."""

    span: tuple[float, float] = (-inf, inf)

    def __call__(self, x: Array) -> Array:
        return np.where((x < self.span[0]) | (x > self.span[1]), np.nan, super().__call__(x))


def _with_overflow(spans: _Spans, layer: Layer) -> Layer:
    functions = (function for side in range(layer.directions) for function in layer.activations_of(side))
    changed = (_Overflowing(f.name, span=spans[f.name]) if f.name in spans else f for f in functions)
    return replace(layer, activations=tuple(changed))


def overflows(exp_limit: float) -> Iterator[list[Change]]:
    """Yield each way in which tanh or the sigmoid overflows, and then each in which both do. They can be simulated."""
    tanh, sigmoid = (
        [{name: (low * exp_limit, high * exp_limit)} for low, high in spans] for name, spans in _FINITE_BETWEEN.items()
    )
    for ways in ([*tanh, *sigmoid], [first | second for first in tanh for second in sigmoid]):
        yield [_overflow_of(spans) for spans in ways]


def _overflow_of(spans: _Spans) -> Change:
    subject = "Both tanh and the sigmoid overflow" if len(spans) > 1 else f"The {next(iter(spans)).lower()} overflows"
    return OVERFLOW.but(
        summary=f"{subject}: a large input gives NaN, as in {' or '.join(map(_SUCH_AS.__getitem__, spans))}, where "
        "infinity is divided by infinity.",
        remedy=f"Use {', and '.join(map(_INSTEAD.__getitem__, spans))}, or clamp the argument of exp.",
        effect=EditLayers(partial(_with_overflow, spans)),
    )
