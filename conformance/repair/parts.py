"""Writing an `EditParts` into a model: other stored tensors, and nodes before and after an operator."""

from collections.abc import Callable, Mapping
from math import log
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conformance.causes.effects import EditParts
from conformance.errors import NotExpressibleError
from conformance.graphs.building.builder import END, GraphBuilder
from conformance.graphs.constants import stored_tensors
from conformance.graphs.editing import tidy, unused_prefix
from conformance.graphs.interpreting.parts import Normalisers
from conformance.graphs.nodes import node_attributes
from conformance.graphs.state_operators import FORMS, is_state_operator, label_of
from conformance.graphs.structure import declared_dtype, float_types
from conformance.graphs.walking import all_graphs, opset_of
from conformance.reference.variation import OperatorCall


def with_parts_edited(model: onnx.ModelProto, edit: EditParts) -> onnx.ModelProto:
    """Return a copy of the model that computes as the edit says."""
    variation, calls = edit.variation(), {call.node: call for call in edit.calls}
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    operands, types = Normalisers(fixed.graph).operands, float_types(fixed.graph)
    names_from = GraphBuilder(np.dtype(np.float32), unused_prefix(fixed.graph, "varied"), opset_of(fixed))
    for graph in list(all_graphs(fixed.graph))[::-1]:
        for name, tensor in stored_tensors(graph).items():
            if name in variation.stored:
                values = variation.stored[name].astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        added, is_edited = names_from.nested(), False
        for node in graph.node:
            if node.output and node.output[0] in variation.skipped:
                node.CopyFrom(helper.make_node("Identity", [operands[node.output[0]]], node.output[:1], node.name))
                is_edited = True
            elif is_state_operator(node) and label_of(node) in variation.conventions:
                added.dtype, is_edited = declared_dtype(types, node.input[0]), True
                _Rewriter(node, added, calls[label_of(node)]).rewrite(variation.conventions[label_of(node)])
        if is_edited:
            added.append_to(graph, fixed.ir_version)
            tidy(graph)
    return fixed


class _Rewriter:
    """Changes one node's attributes, and what goes in and comes out. There is a method for each field that it can."""

    def __init__(self, node: onnx.NodeProto, added: GraphBuilder, call: OperatorCall) -> None:
        self._node, self._added, self._call, self._form = node, added, call, FORMS[node.op_type]
        self._attributes, self._is_delta_net = node_attributes(node), node.op_type == "GatedDeltaNet"
        self._epsilon = 0.0

    def rewrite(self, fields: Mapping[str, Any]) -> None:
        self._epsilon = fields.get("epsilon", vars(self._call.operator).get("epsilon", 0.0))
        for name, value in fields.items():
            if name != "epsilon":
                getattr(self, f"_{name}")(value)

    def _set(self, name: str, value: Any) -> None:
        kept = [attribute for attribute in self._node.attribute if attribute.name != name]
        del self._node.attribute[:]
        self._node.attribute.extend([*kept, helper.make_attribute(name, value)])

    def _edit_input(self, role: str, edit: Callable[[str], str]) -> None:
        given = self._form.given(self._node)
        if role not in given or (self._is_delta_net and role == "query" and "key" not in given):
            raise NotExpressibleError(f'"{self._call.node}" has no input of its own for the {role}')
        self._node.input[self._form.inputs.index(role)] = edit(given[role])

    def _edit_present(self, edit: Callable[[str], str]) -> None:
        for at, name in list(enumerate(self._node.output))[1:]:
            if name:
                self._node.output[at] = self._added.fresh("state")
                self._added.add("Identity", [edit(self._node.output[at])], [name])

    def _reshaped(self, tensor: str, tail: tuple[int, ...], edit: Callable[[str], str]) -> str:
        """Return the tensor after an edit that sees it as [-1, *tail]."""
        added = self._added
        viewed = added.op("Reshape", tensor, added.integers([-1, *tail]))
        return added.op("Reshape", edit(viewed), added.op("Shape", tensor))

    def _filled(self, value: float, tensor: str) -> str:
        """Return a tensor of this one's shape and type that holds one value."""
        number = self._added.op("CastLike", self._added.number(value), tensor)
        return self._added.op("Expand", number, self._added.op("Shape", tensor))

    # ---- The state

    def _state_matrix(self, is_transposed: bool) -> tuple[int, ...]:
        matrix = self._call.operator.shapes(self._call.rows)[0][-2:]
        return matrix[::-1] if is_transposed else matrix

    def _swapped(self, tensor: str, matrix: tuple[int, ...]) -> str:
        return self._reshaped(tensor, matrix, lambda viewed: self._added.transposed(viewed, 0, 2, 1))

    def _transposes_past(self, value: bool) -> None:
        self._edit_input(self._form.past, lambda past: self._swapped(past, self._state_matrix(value)))

    def _transposes_present(self, value: bool) -> None:
        self._edit_present(lambda present: self._swapped(present, self._state_matrix(not value)))

    def _ignores_past(self, _: bool) -> None:
        self._edit_input(self._form.past, lambda past: self._filled(0, past))

    # ---- Linear attention

    def _scale(self, value: float) -> None:
        self._set("scale", float(value))

    def _heads_taken(self, role: str, order: list[int]) -> None:
        """Give an input these of its heads, which may be more than it had."""
        added, size = self._added, self._call.rows.tokens[role].shape[2]
        places = order if self._is_delta_net else [head * size + at for head in order for at in range(size)]
        self._edit_input(role, lambda tensor: added.picked(tensor, places, axis=-2 if self._is_delta_net else -1))

    def _head_orders(self, orders: tuple[tuple[str, tuple[int, ...]], ...]) -> None:
        for role, order in orders:
            self._heads_taken(role, list(order))

    def _tiles_heads(self, _: bool) -> None:
        queries, keys, heads = (self._call.rows.tokens[role].shape[1] for role in ("query", "key", "value"))
        if keys < heads:
            self._heads_taken("key", [head % keys for head in range(heads)])
        if queries < heads:
            self._heads_taken("query", [head % queries for head in range(heads)])
        if queries > heads:  # the queries go in by groups, and their outputs are put back
            order = sorted(range(queries), key=lambda head: head % heads)
            self._heads_taken("query", order)
            size, name = self._call.rows.tokens["value"].shape[2], self._node.output[0]
            places = [order.index(head) * size + at for head in range(queries) for at in range(size)]
            self._node.output[0] = self._added.fresh("output")
            self._added.add("Identity", [self._added.picked(self._node.output[0], places, axis=-1)], [name])
        if not self._is_delta_net:
            self._set("q_num_heads", max(queries, heads))
            self._set("kv_num_heads", heads)

    def _normalised(self, roles: tuple[str, ...]) -> None:
        added = self._added

        def unit_length(heads: str) -> str:
            squares = added.op("ReduceSum", added.op("Mul", heads, heads), added.integers([-1]))
            return added.op("Div", heads, added.op("Sqrt", added.op("Add", squares, added.number(self._epsilon))))

        if self._attributes.get("qk_l2_norm"):
            self._set("qk_l2_norm", 0)
        for role in roles:
            size = self._call.rows.tokens[role].shape[2:]
            self._edit_input(role, lambda tensor, size=size: self._reshaped(tensor, size, unit_length))  # type: ignore[misc]

    def _decay_factor(self, factor: str) -> None:
        if self._attributes.get("gate_activation", "none") != "none":
            raise NotExpressibleError(f'"{self._call.node}" computes its decay inside')
        op = self._added.op
        logarithms: dict[str, Callable[[str], str]] = {
            "exp of exp": lambda decay: op("Exp", decay),
            "exp of minus exp": lambda decay: op("Neg", op("Exp", decay)),
            "exp of minus": lambda decay: op("Neg", decay),
            "exp2": lambda decay: op("Mul", decay, self._filled(log(2), decay)),
            "one": lambda decay: self._filled(0, decay),
        }
        self._edit_input("decay", logarithms[factor])

    def _rate(self, rate: str) -> None:
        op = self._added.op
        rates: dict[str, Callable[[str], str]] = {
            "itself": lambda beta: beta,
            "sigmoid": lambda beta: op("Sigmoid", beta),
            "sigmoid twice": lambda beta: op("Sigmoid", op("Sigmoid", beta)),
            "logit": lambda beta: op("Log", op("Div", beta, op("Sub", self._filled(1, beta), beta))),
            "one": lambda beta: self._filled(1, beta),
        }
        if self._is_delta_net:
            self._set("beta_activation", "none")
        self._edit_input("beta", rates[rate])

    # ---- The convolution

    def _reversed(self, tensor: str, axis: int) -> str:
        return self._added.sliced(tensor, axis, -1, -END, -1)

    def _reverses_taps(self, _: bool) -> None:
        self._edit_input("weight", lambda weight: self._reversed(weight, 2))

    def _reverses_past(self, _: bool) -> None:
        self._edit_input("past_state", lambda past: self._reversed(past, 2 - self._attributes.get("channels_last", 0)))

    def _reverses_present(self, _: bool) -> None:
        self._edit_present(lambda present: self._reversed(present, 2 - self._attributes.get("channels_last", 0)))

    def _has_silu(self, value: bool) -> None:
        self._set("activation", "silu" if value else "none")

    def _bias_factor(self, factor: float) -> None:
        self._edit_input("bias", lambda bias: self._added.op("Mul", bias, self._filled(factor, bias)))
