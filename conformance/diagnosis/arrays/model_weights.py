"""The recurrent layers of an ONNX model as weights, without running it, and weights as a model that runs."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from conformance.errors import InputError
from conformance.frameworks.finding.stacking import feeds
from conformance.frameworks.unpacking import UnpackedLayers
from conformance.graphs.building.build import build
from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.editing import tidy
from conformance.graphs.interpreting.interpreter import run_as_written
from conformance.graphs.nodes import INPUT_NAMES, is_recurrent, read_layer, recurrent_nodes
from conformance.graphs.recognition.lifting import lift
from conformance.graphs.structure import labelled
from conformance.graphs.walking import opset_of, subgraphs
from conformance.networks.network import Network, numpy_dtype
from conformance.reference.layer import WEIGHT_NAMES, Array, Feed, Layer, Tensors
from conformance.wording import listed

Producers = Mapping[str, onnx.NodeProto | onnx.TensorProto]  # what gives each value
_REARRANGING = ("Cast", "Dropout", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def layers_of(model: onnx.ModelProto, modules: Sequence[str] = ()) -> tuple[UnpackedLayers, list[Array]]:
    """The layers, and their weights as stored. `modules` are parts of node names, and otherwise as for `unpack`."""
    lifted = lift(model)
    if lifted.others and not modules:
        raise InputError(f"the model's recurrent weights cannot all be read. {lifted.others[0]}")
    unpacked, stored = layers_in(lifted.model, modules)
    unpacked.layers[:] = [layer.with_update(keeps=True) for layer in unpacked.layers]
    return unpacked, stored


def layers_in(model: onnx.ModelProto, modules: Sequence[str] = ()) -> tuple[UnpackedLayers, list[Array]]:
    """Return what `layers_of` does, of nodes alone. Those lifted from steps with the same weights count once."""
    chosen = chosen_nodes(model, modules)
    located = list(chosen.values())
    layers: list[Layer] = []
    stored: list[Array] = []
    stacks: list[list[int]] = []
    used: set[str] = set()
    for index, (node, scope) in enumerate(located):
        wanted = {
            role: name for role, name in zip(INPUT_NAMES, node.input, strict=False) if name and role in WEIGHT_NAMES
        }
        values = dict(zip(wanted, _constants(model, node, list(wanted.values()), scope, used), strict=True))
        layers.append(read_layer(node, [values.get(role) for role in INPUT_NAMES]))
        stored += values.values()
        connected = index > 0 and (
            len(modules) > 1 or rearranged_from(node.input[0], scope) in located[index - 1][0].output[:1]
        )
        if not (connected and feeds(layers[-2], layers[-1])):
            stacks.append([])
        stacks[-1].append(index)
    names = [node.name or name for name, (node, _) in chosen.items()]
    # Integer initializers are shapes and axes, not weights that the user could miss.
    floating = (
        tensor for tensor in model.graph.initializer if "FLOAT" in _type_name(tensor) or _type_name(tensor) == "DOUBLE"
    )
    return UnpackedLayers(
        layers, names, [tensor.name for tensor in floating if tensor.name not in used], False, stacks
    ), stored


def chosen_nodes(model: onnx.ModelProto, modules: Sequence[str]) -> dict[str, tuple[onnx.NodeProto, Producers]]:
    """Return by its label each recurrent node that `modules` choose, with what gives the values that it can see."""
    firsts = labelled(model)
    labels = {id(node): label for label, node in firsts.items()}
    located = {labels[id(node)]: (node, scope) for node, scope in _recurrent(model.graph, {}) if id(node) in labels}
    if not located:
        raise InputError("the model has no RNN, GRU or LSTM, either as a node or in floating-point operators")
    chosen: dict[str, tuple[onnx.NodeProto, Producers]] = {}
    for module in modules:  # a whole name means that node alone, although it may be part of other names
        names = [module] if module in located else [name for name in located if module in name]
        if not names:
            raise InputError(f"no recurrent node has {module!r} in its name; they are {listed(list(located), 12)}")
        chosen |= {name: located[name] for name in names}
    return chosen or located


def model_from(layers: Sequence[Layer], dtype: str, states: Sequence[Tensors] = ()) -> onnx.ModelProto:
    """Return a model that takes X as [T, N, I], and gives the top layer's Y and, if the layers are alike, their states.

    `states` has each layer's initial_h and initial_c as [directions, 1, H], where they are not zeros.
    """
    first, top = layers[0], layers[-1]
    alike = len({(layer.cell, layer.R.shape) for layer in layers}) == 1
    outputs = ("Y", "Y_h", "Y_c")[: (3 if first.cell == "lstm" else 2) if alike else 1]
    example = Feed(np.zeros((1, 1, first.input_size)))
    ordered = tuple(layer.reordered() for layer in layers)
    model = build(Network(ordered, example, outputs, dtype, dynamic=True, opset=22 if dtype == "bfloat16" else 14))
    axes = model.graph.output[0].type.tensor_type.shape.dim
    axes[1].dim_value, axes[3].dim_value = top.directions, top.output_size
    added = GraphBuilder(numpy_dtype(dtype), "learned", opset_of(model))
    for node, initial in zip(recurrent_nodes(model), states, strict=False):
        for role, state in initial.items():
            shape = added.concat([added.integers([1]), added.size_of("X", 1), added.integers([1])], 0)
            position = INPUT_NAMES.index(role)
            node.input.extend([""] * (position + 1 - len(node.input)))
            node.input[position] = added.op("Expand", added.constant(state.astype(added.dtype)), shape)
    added.append_to(model.graph, model.ir_version)
    tidy(model.graph)
    return model


def _type_name(tensor: onnx.TensorProto) -> str:
    known = tensor.data_type in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(tensor.data_type)) if known else ""


def _recurrent(graph: onnx.GraphProto, outer: Producers) -> Iterator[tuple[onnx.NodeProto, Producers]]:
    local: dict[str, onnx.NodeProto | onnx.TensorProto] = {tensor.name: tensor for tensor in graph.initializer}
    local |= {name: node for node in graph.node for name in node.output if name}
    scope = ChainMap(local, dict(outer))
    for node in graph.node:
        if is_recurrent(node) and node.input:
            yield node, scope
        for inner in subgraphs(node):
            yield from _recurrent(inner, scope)


def rearranged_from(name: str, scope: Producers) -> str:
    """Return the value of which this one is only a rearrangement."""
    for _ in scope:
        source = scope.get(name)
        if not isinstance(source, onnx.NodeProto) or source.op_type not in _REARRANGING or not source.input:
            break
        name = source.input[0]
    return name


def _constants(
    model: onnx.ModelProto, user: onnx.NodeProto, names: list[str], scope: Producers, used: set[str]
) -> list[Array]:
    """Compute values that depend on no input. Exporters often leave Slice and Concat between a weight and its node."""
    nodes: list[onnx.NodeProto] = []
    tensors: list[onnx.TensorProto] = []
    seen = {""}

    def gather(name: str) -> None:
        if name in seen:
            return
        if (source := scope.get(name)) is None:
            raise InputError(f'the weights of "{user.name}" are not in the file: they depend on the input {name!r}')
        if isinstance(source, onnx.TensorProto):
            seen.add(name)
            tensors.append(source)
        else:
            seen.update(source.output)
            for operand in source.input:
                gather(operand)
            nodes.append(source)

    try:
        for name in names:
            gather(name)
    except RecursionError as error:
        raise InputError(f'the weights of "{user.name}" depend on themselves') from error
    graph = helper.make_graph(nodes, "weights", [], list(map(helper.make_empty_tensor_value_info, names)), tensors)
    try:
        values = run_as_written(helper.make_model(graph, opset_imports=model.opset_import), {})
    except InputError as error:
        raise InputError(f'cannot compute the weights of "{user.name}": {error}') from error
    used |= seen
    return [values[name] for name in names]
