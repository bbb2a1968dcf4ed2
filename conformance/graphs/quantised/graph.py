"""The tensors of a quantised graph: which are weights, which are rounded, and what their codes stand for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from conformance.graphs.constants import Constants
from conformance.graphs.nodes import node_attributes
from conformance.graphs.quant_params import DType, QuantParams
from conformance.graphs.quantised.tensors import QuantisedWeight, RoundedSignal
from conformance.graphs.structure import float_types
from conformance.graphs.walking import all_nodes, operands, opset_of
from conformance.reference.layer import Array

Node = onnx.NodeProto
Attributes = Mapping[str, Any]
MOVING = {"Concat", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice", "Split", "Transpose"}
MOVING |= {"Squeeze", "Unsqueeze"}
_REARRANGING = ("Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_BEFORE_A_RELU = ("Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul")
BINARY = {"QLinearAdd": "Add", "QLinearMul": "Mul", "QLinearMatMul": "MatMul", "QLinearConv": "Conv"}
POINTWISE = {"QLinearSigmoid": "Sigmoid", "QLinearLeakyRelu": "LeakyRelu"}
_TAKES_CODES = {"DequantizeLinear", "QGemm", "QLinearConcat", *BINARY, *POINTWISE}


class QuantisedTensors:
    """What the graphs of one model quantise."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.weights: dict[tuple[Any, ...], QuantisedWeight] = {}
        self.signals: dict[str, RoundedSignal] = {}  # by their results
        self.recurrent: list[str] = []  # the LSTM nodes that round X and h before each product
        self.unread: dict[str, str] = {}  # nodes that are left as they are, in words, by their results
        self.types, self.opset = float_types(model.graph), opset_of(model)
        self.taken = {name for node in all_nodes(model.graph) for name in (node.name, *node.input, *node.output)}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


class QuantisedGraph:
    """One graph, and the nodes that will replace its own."""

    def __init__(self, owner: QuantisedTensors, graph: onnx.GraphProto, outer: Constants | None) -> None:
        self.owner = owner
        self.constants = Constants(graph, owner.opset, ("Cast", *_REARRANGING), outer)
        self._makers = {name: node for node in graph.node for name in node.output}
        self._users: dict[str, list[Node]] = defaultdict(list)
        for node in graph.node:
            for name in operands(node):
                self._users[name].append(node)
        self._shown = {value.name for value in graph.output}
        self._params: dict[str, QuantParams] = {}  # of the integer tensors that now hold their values
        self._sources: dict[
            str, tuple[str, QuantParams]
        ] = {}  # of the codes that stay codes, as something else reads them
        self._inputs = {value.name for value in graph.input} - set(self.constants.tensors)
        self.dequantised: dict[str, QuantisedWeight] = {}  # by the result of their DequantizeLinear
        self.ties: dict[str, Array] = {}  # see `QuantisedWeight.ties`
        self.nodes: list[Node] = []

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        if node.op_type in MOVING and node.input and node.input[0] in self._params:
            self._params |= dict.fromkeys(node.output, self._params[node.input[0]])

    def add(self, operator: str, inputs: Sequence[str], output: str = "", **attributes: Any) -> str:
        output = output or self.owner.fresh(f"{inputs[0]}/{operator}")
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def value(self, name: str) -> Array | None:
        """Return a constant, which may have been cast or rearranged. None for anything else."""
        return self.constants.array(name)

    def made_by(self, name: str, *operators: str) -> Node | None:
        maker = self._makers.get(name)
        return maker if maker is not None and maker.op_type in operators else None

    def has_one_user(self, name: str) -> bool:
        return len(self._users[name]) == 1

    def is_fed(self, name: str) -> bool:
        """Return whether these codes are an input of the graph, so that nothing in the model has rounded them."""
        while maker := self.made_by(name, *MOVING):
            name = maker.input[0]
        return name in self._inputs

    def encoding(self, scale: str, zero_point: str, attributes: Attributes) -> QuantParams | None:
        """Return how a QuantizeLinear with these inputs makes its codes. None unless both are constant."""
        step, zero = self.value(scale), self.value(zero_point)
        if step is None or (zero_point and zero is None):
            return None
        return QuantParams.of_quantiser(step, zero, attributes)

    def decoding(self, dtype: DType, scale: str, zero_point: str, attributes: Attributes) -> QuantParams | None:
        """Return how a DequantizeLinear with these inputs reads codes of this type. None unless both are constant."""
        step, zero = self.value(scale), self.value(zero_point)
        if step is None or (zero_point and zero is None):
            return None
        return QuantParams.of_dequantiser(dtype if zero is None else zero.dtype, step, zero, attributes)

    def weight(self, name: str, scale: str, zero_point: str, attributes: Attributes) -> QuantisedWeight | None:
        codes = self.value(name)
        params = None if codes is None else self.decoding(codes.dtype, scale, zero_point, attributes)
        if codes is None or params is None:
            return None
        return self.coded_weight((name, scale, zero_point), codes, params)

    def coded_weight(
        self, names: Sequence[str], codes: Array, params: QuantParams, transposed: bool = False
    ) -> QuantisedWeight:
        """Return the weight with these codes.

        `names` are those of its codes, scale and zero point. It is listed once, however often it is read.
        """
        arrangement = () if params.is_per_tensor else (params.axis % max(codes.ndim, 1), params.block_size)
        key, name = (*names, *arrangement, params.precision), names[0]
        if key not in self.owner.weights:
            params.decode(codes)  # raises if the scales do not fit
            stem = name.removesuffix("_quantized")
            fresh = self.owner.fresh(stem if stem not in self.owner.taken else f"{stem}/values")
            ties = self.ties.get(name, False)
            self.owner.weights[key] = QuantisedWeight(fresh, name, codes.astype(np.float64), params, transposed, ties)
        return self.owner.weights[key]

    def signal(self, source: str, result: str, params: QuantParams | None, read_as: QuantParams | None = None) -> str:
        maker = self._operator_behind(source)
        rectified = params is not None and read_as is None and bool(np.all(params.zero_point == params.lowest))
        rectified = rectified and maker in _BEFORE_A_RELU and not self._reaches_a_gate(result)
        self.owner.signals[result] = RoundedSignal(source, result, params, read_as, bool(rectified))
        return self.add("Identity", [source], result)

    def _operator_behind(self, name: str) -> str:
        maker = self._makers.get(name, self.nodes[-1] if self.nodes else None)
        return maker.op_type if maker is not None and name in maker.output else ""

    def _reaches_a_gate(self, name: str) -> bool:
        """Return whether a value goes into a sigmoid or a tanh.

        A gate's input may simply have been positive whenever it was measured.
        """
        for user in self._users[name]:
            if user.op_type in ("Sigmoid", "Tanh", "QLinearSigmoid"):
                return True
            hands_on = user.op_type in (*MOVING, "QuantizeLinear", "DequantizeLinear")
            if hands_on and any(map(self._reaches_a_gate, user.output)):
                return True
        return False

    def _is_only_decoded(self, name: str, params: QuantParams) -> bool:
        """Return whether nothing would notice if these codes held their values instead."""
        for user in self._users[name]:
            moves_on = self._moves(user, name, params) and all(self._is_only_decoded(n, params) for n in user.output)
            if not self._decodes(user, name) and user.op_type != "Shape" and not moves_on:
                return False
        return name not in self._shown

    def _decodes(self, user: Node, name: str) -> bool:
        if user.op_type == "DequantizeLinear":
            return name == user.input[0] and all(
                self.value(parameter) is not None for parameter in user.input[1:] if parameter
            )
        return user.op_type in _TAKES_CODES

    def _moves(self, user: Node, name: str, params: QuantParams) -> bool:
        """Return whether this node's outputs are codes with the same meaning.

        Scales along an axis do not move with them.
        """
        if user.op_type not in MOVING or not params.is_per_tensor:
            return False
        if user.op_type != "Concat":
            return bool(name == user.input[0])
        parameters = set()
        for part in user.input:
            maker = self.made_by(part, "QuantizeLinear")
            if maker is None or not self.has_one_user(part) or self.value(maker.input[0]) is not None:
                return False
            parameters.add(tuple(maker.input[1:]))
        return len(parameters) == 1

    def known_values(self, name: str, scale: str, zero_point: str, attributes: Attributes) -> str | None:
        """Return the values of computed codes, if it is known what they were rounded from."""
        source, made = self._sources.get(name, (name, self._params.get(name)))
        if made is not None:
            read = self.decoding(made.dtype, scale, zero_point, attributes)
            if read is None:
                return None
            if name in self._sources:
                source = self.signal(source, self.owner.fresh(f"{name}/values"), made)
            return source if made.same_as(read) else self.signal(source, self.owner.fresh(f"{name}/read"), made, read)
        maker, step = self.made_by(name, "Gather"), self.value(scale)
        if maker is not None and step is not None and step.size == 1:  # an embedding
            table = self.weight(maker.input[0], scale, zero_point, attributes)
            if table is not None:
                return self.add("Gather", [table.name, maker.input[1]], **node_attributes(maker))
        return None

    def decoded(self, name: str, scale: str, zero_point: str, axis: int = 1) -> str:
        """Return the values of an operand that a quantised operator takes as codes."""
        if weight := self.weight(name, scale, zero_point, {"axis": axis}):
            return weight.name
        if known := self.known_values(name, scale, zero_point, {"axis": axis}):
            return known
        return self.add("DequantizeLinear", [name, scale, zero_point], axis=axis)

    def encode(
        self, source: str, scale: str, zero_point: str, result: str, attributes: Attributes | None = None
    ) -> None:
        params = self.encoding(scale, zero_point, attributes or {})
        if params is not None and self._is_only_decoded(result, params):
            self._params[result] = params
            self.signal(source, result, params)
            return
        self.add("QuantizeLinear", [source, scale, zero_point], result, **attributes or {})
        if params is not None:
            self._sources[result] = source, params


def described(node: Node) -> str:
    return f'its {node.op_type} node "{node.name or node.output[0]}"'


def padded(names: Sequence[str], count: int) -> list[str]:
    return [*names, *[""] * (count - len(names))]
