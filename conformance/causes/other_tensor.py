"""An output of the wrong shape that holds something which a layer does compute. It is seen by comparing the two."""

from conformance.causes.change import Change
from conformance.causes.effects import Observed
from conformance.causes.registry import observed

OTHER_TENSOR = observed(
    Change(
        "wiring",
        "other-tensor",
        (),
        "An output holds another of the layer's tensors, or a part or a rearrangement of one.",
        "Return or save the same tensor, in the same shape, on both sides.",
        effect=Observed(),
        unrepairable="the model's output has another shape",
    )
)
