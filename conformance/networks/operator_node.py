"""A model that is one node of linear attention or of a causal convolution. Imports neither onnx nor torch."""

from dataclasses import dataclass
from typing import Any

from conformance.reference.layer import Tensors

PAST, PRESENT = "past_state", "present_state"  # the model's names for the state, whatever its node calls it


@dataclass(frozen=True)
class OperatorNode:
    operator: str
    opset: int | None  # None for onnxruntime's own operator
    attributes: dict[str, Any]
    weights: Tensors
    example: Tensors  # its inputs, in the model's types
    outputs: dict[str, tuple[int, ...]]  # with their shapes
    dtype: str
    state_dtype: str  # inside the model: its inputs and outputs all have `dtype`
