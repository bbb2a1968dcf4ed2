"""One subgraph on its way to ONNX: which value each of its tensors has become, and the state that it keeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from conformance.errors import InputError
from conformance.files import limits
from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.tflite.flatbuffer import Flatbuffer, Table, integers, scales_of, text
from conformance.reference.layer import Array

Rule = Callable[["Operation"], str | Sequence[str]]  # writes an operator's nodes, and returns its outputs
_BOUNDS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
FUNCTIONS = {"RELU": "Relu", "TANH": "Tanh"}
ACTIVATIONS = (*_BOUNDS, *FUNCTIONS)


@dataclass
class Translation:
    """What the subgraphs of one file share."""

    file: Flatbuffer
    rules: Mapping[str, Rule]
    exposes_state: bool  # whether what outlives a call is an input and an output, and not reset
    variables: dict[str, str] = field(default_factory=dict)  # the latest value of each, by its index or its own name
    states: dict[str, onnx.ValueInfoProto] = field(default_factory=dict)  # the variables that a call changes, as inputs
    names: set[str] = field(default_factory=set)
    has_float16: bool = False

    def unique(self, name: str) -> str:
        stem, number = name, 1
        while name in self.names:
            name, number = f"{stem}_{number}", number + 1
        self.names.add(name)
        return name


class Subgraph:
    def __init__(self, whole: Translation, index: int, graph: GraphBuilder, depth: int = 0) -> None:
        if depth > limits.GRAPH_NESTING:
            raise InputError(f"its subgraphs are nested deeper than the limit of {limits.GRAPH_NESTING} levels")
        self.whole, self.file, self.graph, self.depth = whole, whole.file, graph, depth
        self.table = whole.file.model.subgraphs[index]
        self.values: dict[int, str] = {}  # by the tensor's index
        self.folded: dict[int, Array] = {}  # constants that an operator has only widened

    def translated(self, arguments: Sequence[str]) -> list[str]:
        """Write the nodes, and return the outputs."""
        self._require_float([*integers(self.table.inputs), *integers(self.table.outputs)])
        self.values |= zip(integers(self.table.inputs), arguments, strict=True)
        for operator in self.table.operators or ():
            self.file.budget.count_entry()
            operation = Operation(self, operator)
            if operation.kind != "GATHER":  # an int8 embedding is looked up before it is dequantised
                self._require_float(operation.outputs)
            made = self.whole.rules[operation.kind](operation)
            self.values |= zip(operation.outputs, [made] if isinstance(made, str) else made, strict=True)
        return [self.value(index) for index in integers(self.table.outputs)]

    def _require_float(self, indices: Sequence[int]) -> None:
        for tensor in (self.table.tensors[index] for index in indices):
            if scales_of(tensor) is not None and self.file.dtype_of(tensor).kind in "iu":
                raise InputError(
                    "its activations are quantised to integers, and only float and dynamic-range models are "
                    "supported; convert it without a representative dataset"
                )

    def constant(self, index: int) -> Array | None:
        return self.folded[index] if index in self.folded else self.file.stored(self.table.tensors[index])

    def value(self, index: int) -> str:
        """Return the ONNX value of a tensor. A constant is written when it is first needed."""
        if not self.values.get(index):
            tensor, array = self.table.tensors[index], self.constant(index)
            if array is None:
                raise InputError(f'it is damaged: nothing computes its tensor "{text(tensor.name)}"')
            name = self.graph.constant(array, self.name_for(index))
            if array.dtype.itemsize == 1 and scales_of(tensor) is not None:
                scales, axis = self.scales(index), int(tensor.quantization.quantizedDimension)
                parameters = self.graph.constant(scales), self.graph.constant(np.zeros(scales.shape, np.int8))
                name = self.graph.op("DequantizeLinear", name, *parameters, axis=axis)
            self.values[index] = name
        return self.values[index]

    def scales(self, index: int) -> Array:
        """Return the scales of a quantised weight: one, or one for each row."""
        tensor = self.table.tensors[index]
        scales = scales_of(tensor)
        if scales is None or self.file.dtype_of(tensor) != np.int8 or any(integers(tensor.quantization.zeroPoint)):
            raise InputError(f'its weight "{text(tensor.name)}" is neither float nor symmetric int8, as it has to be')
        return np.array(scales, np.float32).squeeze()

    def name_for(self, index: int) -> str:
        """Return a name after the tensor's own. A converter joins the names of all that it has fused with ";"."""
        return self.whole.unique(text(self.table.tensors[index].name).partition(";")[0] or f"tensor_{index}")


class Operation:
    """One operator, with its inputs by their position."""

    def __init__(self, owner: Subgraph, operator: Table) -> None:
        self.owner, self.graph, self.kind = owner, owner.graph, owner.file.kind_of(operator)
        self.options = operator.builtinOptions
        self.inputs, self.outputs = integers(operator.inputs), integers(operator.outputs)

    def __getitem__(self, at: int) -> str:
        if not self.has(at):
            raise InputError(f"it is damaged: its {self.kind} lacks input {at}")
        return self.owner.value(self.inputs[at])

    @property
    def values(self) -> list[str]:
        return [self[at] for at in range(len(self.inputs))]

    def has(self, at: int) -> bool:
        return at < len(self.inputs) and self.inputs[at] >= 0

    def tensor(self, at: int) -> Table:
        return self.owner.table.tensors[self.inputs[at]]

    def rank(self, at: int) -> int:
        return len(integers(self.tensor(at).shape))

    def is_quantised(self, at: int) -> bool:
        return self.owner.file.dtype_of(self.tensor(at)).itemsize == 1

    def known(self, at: int) -> Array:
        """Return an input that has to be a constant."""
        array = self.owner.constant(self.inputs[at]) if self.has(at) else None
        if array is None:
            raise self.refusal(f"an input {at} that is not a constant")
        return array

    def indices(self, at: int) -> str:
        """Return an input in int64, as ONNX wants shapes and indices."""
        array = self.owner.constant(self.inputs[at])
        return self.graph.cast(self[at], np.int64) if array is None else self.graph.constant(array.astype(np.int64))

    def signal(self, weights: int) -> str:
        """Return input 0. Before a product with int8 weights, LiteRT rounds it to 8 bits over its own range."""
        if not self.is_quantised(weights):
            return self[0]
        rounded = [self.graph.fresh(part) for part in ("codes", "scale", "zero_point")]
        self.graph.add("DynamicQuantizeLinear", [self[0]], rounded)
        return self.graph.op("DequantizeLinear", *rounded)

    def as_declared(self, value: str) -> str:
        """Return a value in the type of the operator's output."""
        return self.graph.cast(value, self.owner.file.dtype_of(self.owner.table.tensors[self.outputs[0]]))

    def activated(self, value: str, function: str = "") -> str:
        """Return a value after this function, or else after the one that is fused into the operator."""
        function = function or self.owner.file.activation_of(self.options)
        if function in _BOUNDS:
            return self.graph.op("Clip", value, *map(self.graph.number, _BOUNDS[function]))
        if function not in (*FUNCTIONS, "NONE"):
            raise self.refusal(f"the activation {function}")
        return value if function == "NONE" else self.graph.op(FUNCTIONS[function], value)

    def refusal(self, feature: str) -> InputError:
        return InputError(f"its {self.kind} has {feature}, which is not supported")
