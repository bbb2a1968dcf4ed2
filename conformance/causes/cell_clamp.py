"""A clamp on an LSTM's cell state that the model has, and the other side lacks."""

from conformance.causes.change import Change
from conformance.causes.effects import Observed
from conformance.causes.registry import observed

_IGNORED = observed(
    Change(
        "clip",
        "cell-clamp-ignored",
        (),
        "The model clamps the cell state c, but the outputs come from an LSTM that does not.",
        "If they are the source model's, the converter added the clamp (cell_clip): convert with unroll=True or from "
        "Keras 3, which do not use the fused LSTM. If they are a port's, clamp c after each step.",
        effect=Observed(),
        unrepairable="the clamp is no part of a node",
    )
)


def ignored(limits: dict[str, float]) -> Change:
    """Return the cause for these layers, each with its limit."""
    sizes = " and ".join(dict.fromkeys(f"±{limit:g}" for limit in limits.values()))
    return _IGNORED.but(summary=_IGNORED.summary.replace("c,", f"c to {sizes},"), nodes=tuple(limits))
