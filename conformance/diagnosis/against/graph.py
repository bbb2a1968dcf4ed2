"""The floating-point constants that a graph's outputs depend on, and the modules that its nodes came from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from conformance.diagnosis.against.named_tensors import Layout, NamedTensor, NamePath, names_of, path_of
from conformance.diagnosis.against.order import Position
from conformance.files.sources import is_floating
from conformance.frameworks.finding.keys import chosen_by, parent
from conformance.graphs.constants import constants_of
from conformance.graphs.inlining import with_functions_inlined
from conformance.graphs.nodes import INPUT_NAMES, is_recurrent, node_attributes
from conformance.graphs.structure import labelled
from conformance.graphs.walking import needed_nodes, operands, subgraphs
from conformance.reference.layer import WEIGHT_NAMES, Array

_AFFINE = {1: "weight", 2: "bias"}
_ROLES = {  # of an operator's inputs, by position
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), _AFFINE),
    **dict.fromkeys((f"{kind}Normalization" for kind in ("Layer", "Group", "Instance", "RMS")), _AFFINE),
    "BatchNormalization": {**_AFFINE, 3: "mean", 4: "var"},
    "MatMul": {0: "weight", 1: "weight"},
    "Gather": {0: "weight"},
    "PRelu": {1: "weight"},
}
_LIKELY_ROLES = {"Add": "bias", "Mul": "weight"}
_MADE_UP = re.compile(r"onnx::.*|.*_output_\d+|node_.*|(?:val|const\w*?|_v)?_*\d*", re.IGNORECASE)
_PASSING_ON = ("Identity", "Cast", "CastLike", "Transpose")
_SETTINGS = ("Resize", "Upsample", "Range", "Shape", "Size", "OneHot", "Dropout")  # their constants are no weights


@dataclass(frozen=True)
class NodePlace:
    """Where a recurrent node stands."""

    module: str  # empty if nothing names it
    position: Position


@dataclass(frozen=True)
class QuantisedConstant:
    """How a constant was held before it became floating-point numbers."""

    name: str
    slack: Array


def tensors_in_graph(
    model: onnx.ModelProto, modules: Sequence[str] = (), quantised: Mapping[str, QuantisedConstant] | None = None
) -> list[NamedTensor]:
    """Return each use of a constant, except as a recurrent node's weights."""
    tensors = _Walk(with_functions_inlined(model), quantised or {}).tensors
    if not modules:
        return tensors
    names = names_of(tensors)
    chosen = {name for module in modules for name in chosen_by(module, names)}
    return [replace(tensor, is_asked=not chosen.isdisjoint(names_of([tensor]))) for tensor in tensors]


def places_of(model: onnx.ModelProto) -> list[NodePlace]:
    """Return the place of each recurrent node, in the order of `labelled`."""
    nodes = labelled(model)
    places = _Walk(model, {}).places
    return [places.get(tuple(node.output), NodePlace(_module_of(node), Position(0))) for node in nodes.values()]


def _module_of(node: onnx.NodeProto) -> str:
    """Return the path of the module that an exporter made this node from, or nothing."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # the model, each module within the last, and the operator
            scopes = re.findall(r"'([^']*)'", entry.value)
            return scopes[-2].replace(".", "/") if len(scopes) > 1 else ""
    # A node that stands for a quantised one has no name, but its output is named after the original.
    name = node.name or next((output for output in node.output if "/" in output), "")
    if "/" not in name:
        is_made_up = _MADE_UP.fullmatch(name) or re.fullmatch(rf"(?i){node.op_type}[_\d]*", name)
        return "" if is_made_up else name.replace(".", "/")
    scopes = name.split("/")[:-1]
    # torch repeats a container's name in its items: /actor/actor.0/Gemm
    kept = [scope for scope, inner in zip(scopes, [*scopes[1:], ""], strict=True) if not inner.startswith(f"{scope}.")]
    return "/".join(filter(None, kept)).replace(".", "/")


class _Walk:
    def __init__(self, model: onnx.ModelProto, quantised: Mapping[str, QuantisedConstant]) -> None:
        self.tensors: list[NamedTensor] = []
        self.places: dict[tuple[str, ...], NodePlace] = {}  # by the node's outputs
        self._quantised, self._count = quantised, 0
        self._upstream: dict[str, int] = {}
        self._visit(model.graph, {}, 0)

    def _visit(self, graph: onnx.GraphProto, outer: Mapping[str, NamedTensor], entered_after: int) -> int:
        """Return the bits of the nodes that its outputs depend on."""
        outputs = [value.name for value in graph.output]
        arrays, nodes = constants_of(graph, _live_nodes(graph, outputs), outputs)
        constants = dict(outer)
        for name, array in arrays.items():
            if is_floating(array.dtype) and array.size:
                constants[name] = self._constant(name, array)
        for node in nodes:
            if passed_on := self._passed_on(node, constants):
                constants[node.output[0]] = passed_on
                continue
            upstream, position = entered_after, self._count
            self._count += 1
            for name in operands(node):
                upstream |= self._upstream.get(name, 0)
            if is_recurrent(node):
                self.places[tuple(node.output)] = NodePlace(_recurrent_module(node), Position(position, upstream))
            for index, name in _other_inputs(node):
                if name in constants and node.op_type not in _SETTINGS:
                    use = _used(constants[name], node, index)
                    self.tensors.append(
                        replace(use, module=use.module or str(position), position=Position(position, upstream))
                    )
            for inner in subgraphs(node):
                upstream |= self._visit(inner, constants, upstream)
            self._upstream |= dict.fromkeys(filter(None, node.output), upstream | 1 << position)
        self.tensors += [constants[name] for name in outputs if name in constants]
        for name in outputs:
            entered_after |= self._upstream.get(name, 0)
        return entered_after

    def _constant(self, name: str, values: Array) -> NamedTensor:
        stored = self._quantised.get(name)
        name = stored.name if stored else name
        return NamedTensor(
            name, values, _paths(name), slack=stored.slack if stored else 0.0, is_trained=_may_be_trained(values)
        )

    def _passed_on(self, node: onnx.NodeProto, constants: Mapping[str, NamedTensor]) -> NamedTensor | None:
        """Return the constant that this node gives, if it only states one or hands one on."""
        if node.op_type == "Constant":
            attributes = node_attributes(node)
            numbers = attributes.get("value_floats", attributes.get("value_float"))
            return None if numbers is None else self._constant(node.output[0], np.asarray(numbers, np.float32))
        if node.op_type not in _PASSING_ON or not node.input or node.input[0] not in constants:
            return None
        tensor = constants[node.input[0]]
        if node.op_type == "Transpose":
            order = node_attributes(node).get("perm")
            slack = np.broadcast_to(tensor.slack, tensor.values.shape).transpose(order)
            return replace(tensor, values=tensor.values.transpose(order), slack=slack)
        if node.op_type == "Identity" and (paths := _paths(node.output[0])):  # how torch merges equal parameters
            return replace(tensor, paths=(*paths, *tensor.paths))
        return tensor


def _other_inputs(node: onnx.NodeProto) -> list[tuple[int, str]]:
    """Return its inputs with their positions, without recurrent weights."""
    weights = [INPUT_NAMES.index(name) for name in WEIGHT_NAMES] if is_recurrent(node) else []
    inputs = node.input[:1] if node.op_type == "CastLike" else node.input
    return [(index, name) for index, name in enumerate(inputs) if name and index not in weights]


def _live_nodes(graph: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """Return the nodes that the outputs depend on, without those that only prepare recurrent weights."""
    wanted, live = set(outputs), []
    for node in reversed(needed_nodes(graph, outputs)):
        if not wanted.isdisjoint(node.output):
            live.append(node)
            wanted.update([name for _, name in _other_inputs(node)] if is_recurrent(node) else operands(node))
    return live[::-1]


def _recurrent_module(node: onnx.NodeProto) -> str:
    weights = node.input[2] if len(node.input) > 2 else ""
    return _module_of(node) or (parent(weights) if _paths(weights) else "")


def _paths(name: str) -> tuple[NamePath, ...]:
    return () if _MADE_UP.fullmatch(name) else (path_of(name),)


def _used(constant: NamedTensor, node: onnx.NodeProto, index: int) -> NamedTensor:
    """Return a constant with what this node says about it. The node of a layer knows better than the name does."""
    module, role = _module_of(node), _ROLES.get(node.op_type, {}).get(index)
    paths = constant.paths
    if module and role:
        paths = ((*module.split("/"), role), *paths)
    elif module and node.op_type in _LIKELY_ROLES and constant.values.size > 1:
        paths = (*paths, (*module.split("/"), _LIKELY_ROLES[node.op_type]))
    is_trained = constant.is_trained or (role is not None and not np.isin(constant.values, (0, 1)).all())
    if (node.op_type, index) == ("Div", 1):
        role = "std"
    return replace(
        constant,
        paths=paths,
        module=module,
        role=role,
        layout=_layout(node, index),
        is_trained=is_trained,
        node=node.name,
        operator=node.op_type,
    )


def _layout(node: onnx.NodeProto, index: int) -> Layout | None:
    if node.op_type in ("Conv", "ConvTranspose") and index == 1:
        return "outputs first"
    if node.op_type not in ("Gemm", "MatMul") or index > 1:
        return None
    is_transposed = bool(node_attributes(node).get("transB" if index else "transA"))
    return "outputs first" if is_transposed == bool(index) else "outputs last"


def _may_be_trained(values: Array) -> bool:
    """Return whether a constant could be a trained tensor.

    Scalars are epsilons and factors. Whole numbers and infinities are zero states, masks and sizes.
    """
    numbers = values.astype(np.float64)
    return values.size > 1 and not (numbers == np.rint(numbers)).all()
