"""ONNX's recurrent nodes, to and from the reference's `Layer`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, cast

import onnx

from conformance.errors import InputError
from conformance.graphs.walking import ONNX_DOMAINS, all_nodes, subgraphs
from conformance.reference.activations import from_attributes, to_attributes
from conformance.reference.layer import Array, Cell, Feed, Layer, time_first

RECURRENT_OPERATORS = ("RNN", "GRU", "LSTM")
INPUT_NAMES = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
OUTPUT_NAMES = ("Y", "Y_h", "Y_c")

LayerForm = Literal["node", "loop", "scan", "unrolled", "step"]
_ORIGIN_KEY = "conformance.origin"


class CellOrigin(NamedTuple):
    """What a node stands for, if it was lifted from primitive operators. The node carries this as metadata."""

    label: str  # shared by the nodes that have the same weights
    form: LayerForm  # of this node: a step inside a Loop is a step
    steps: int  # 0 in a Loop or Scan, which may run any number
    gates: str  # the order in which the model stores them
    update_keeps: bool  # in the model's own GRU. The node's weights are for ONNX's, which does.


def origin_of(node: onnx.NodeProto) -> CellOrigin | None:
    for entry in node.metadata_props:
        if entry.key == _ORIGIN_KEY:
            return CellOrigin(*json.loads(entry.value))
    return None


def set_origin(node: onnx.NodeProto, origin: CellOrigin) -> None:
    del node.metadata_props[:]
    node.metadata_props.add(key=_ORIGIN_KEY, value=json.dumps(origin))


def by_role(roles: Sequence[str], names: Iterable[str]) -> dict[str, str]:
    """Return the inputs or outputs that a node has, keyed by the specification's names for them."""
    return {role: name for role, name in zip(roles, names, strict=False) if name}


def in_node_order(roles: Sequence[str], given: Mapping[str, str], least: int = 0) -> list[str]:
    """Return names that are keyed by role as a node lists them: "" for a gap, and none after the last or `least`."""
    count = max(least, 1 + max(roles.index(role) for role in given))
    return [given.get(role, "") for role in roles[:count]]


def is_recurrent(node: onnx.NodeProto) -> bool:
    return node.op_type in RECURRENT_OPERATORS and node.domain in ONNX_DOMAINS


def holds_recurrence(node: onnx.NodeProto) -> bool:
    return is_recurrent(node) or any(
        is_recurrent(inner_node) for inner in subgraphs(node) for inner_node in all_nodes(inner)
    )


def recurrent_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the recurrent nodes, those inside If, Loop and Scan included."""
    return [node for node in all_nodes(model.graph) if is_recurrent(node)]


def node_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value

    return {attribute.name: plain(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


def attributes_of(layer: Layer) -> dict[str, Any]:
    """Return the node attributes for a layer. Defaults are left out, as exporters leave them out."""
    names, alphas, betas = to_attributes(layer.activations)
    attributes: dict[str, Any] = {"hidden_size": layer.hidden_size}
    if layer.direction != "forward":
        attributes["direction"] = layer.direction
    if names:
        attributes["activations"] = names
    if alphas:
        attributes["activation_alpha"] = [float(alpha) for alpha in alphas]
    if betas:
        attributes["activation_beta"] = [float(beta) for beta in betas]
    if layer.clip is not None:
        attributes["clip"] = float(layer.clip)
    if layer.cell == "gru" and layer.reset_after:
        attributes["linear_before_reset"] = 1
    if layer.coupled:
        attributes["input_forget"] = 1
    return attributes


def read_layer(node: onnx.NodeProto, inputs: Sequence[Array | None]) -> Layer:
    """Return a node's layer. `inputs` are its input values in order; only the weights are needed."""
    given, attributes = dict(zip(INPUT_NAMES, inputs, strict=False)), node_attributes(node)
    W, R, direction = given.get("W"), given.get("R"), attributes.get("direction", "forward")
    names = attributes.get("activations", [])
    try:
        if W is None or R is None:
            raise InputError("W or R is missing")
        if direction not in ("forward", "reverse", "bidirectional"):
            raise InputError(f"unknown direction {direction!r}")
        if node.op_type == "RNN" and direction != "bidirectional":
            names = names[:1]  # the specification's own default lists two
        layer = Layer(
            cast(Cell, node.op_type.lower()),
            W,
            R,
            given.get("B"),
            given.get("P"),
            direction=direction,
            activations=from_attributes(
                names, attributes.get("activation_alpha", []), attributes.get("activation_beta", [])
            ),
            clip=attributes.get("clip"),
            reset_after=bool(attributes.get("linear_before_reset")),
            coupled=bool(attributes.get("input_forget")),
        )
        if attributes.get("hidden_size", layer.hidden_size) != layer.hidden_size:
            raise InputError(f"hidden_size is {attributes['hidden_size']}, but the weights are for {layer.hidden_size}")
    except InputError as error:
        raise InputError(f'{node.op_type} node "{node.name}": {error}') from error
    # A misread layout scrambles the gates as the model stores them, so that is how the search has to see them.
    origin = origin_of(node)
    return layer if origin is None else layer.reordered(origin.gates).with_update(origin.update_keeps)


def read_feed(inputs: Sequence[Array | None], layout: int) -> Feed:
    given = {
        name: time_first(name, tensor) if layout and tensor.ndim == 3 else tensor
        for name, tensor in zip(INPUT_NAMES, inputs, strict=False)
        if tensor is not None
    }
    return Feed(given["X"], given.get("sequence_lens"), given.get("initial_h"), given.get("initial_c"))


def read_call(node: onnx.NodeProto, inputs: Sequence[Array | None]) -> tuple[Layer, Feed]:
    return read_layer(node, inputs), read_feed(inputs, node_attributes(node).get("layout", 0))
