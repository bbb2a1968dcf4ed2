"""NaN and infinity that go astray. Each is named once the runtime has been seen to be right on usual values."""

from conformance.causes.change import Change
from conformance.causes.effects import Observed
from conformance.causes.registry import observed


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
