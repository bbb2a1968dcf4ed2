"""Recurrences that are left once the RNN, GRU and LSTM steps are taken out, such as a cell with a layer norm inside."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from conformance.graphs.nodes import LayerForm
from conformance.graphs.recognition.reading.curves import Curves
from conformance.graphs.recognition.reading.passes import Pass
from conformance.graphs.recognition.reading.ports import Ports, carried_by, upstream
from conformance.graphs.recognition.tracing.trace import Trace
from conformance.graphs.recognition.tracing.values import TracedValue

_STATE_NAME = re.compile(r"state|hidden|(^|[^a-z])h(x|y|n|t|in|out|prev|new|next)?([^a-z]|$)")
_ORDINARY = ("If", "Loop", "Scan", "Gather")


@dataclass(frozen=True)
class OtherCell:
    """A recurrence that could not be lifted, and why."""

    place: str  # the name of its loop, or of one of its nodes
    form: LayerForm
    operators: tuple[str, ...] = ()  # in it, which none of the three has
    reason: str = "is no RNN, GRU or LSTM"

    def __str__(self) -> str:
        where = {"loop": "in the Loop", "scan": "in the Scan"}.get(self.form, "at")
        holds = f" (it holds {', '.join(self.operators)})" if self.operators else ""
        return f'The recurrent cell {where} "{self.place}" {self.reason}{holds}.'


class _Reach(NamedTuple):
    """Sets of ports and weights, as bits, by the way in which they reach a value."""

    direct: int = 0  # through no product
    gated: int = 0  # and multiplied by a gate
    blended: int = 0  # and then added to
    weighted: int = 0  # through a product
    bent: int = 0  # and then an activation
    again: int = 0  # and then, for a weight, its own product once more
    is_gate: bool = False

    @property
    def any(self) -> int:
        return self.direct | self.weighted


class _Flow:
    def __init__(
        self, trace: Trace, curves: Curves, ports: Iterable[TracedValue], results: set[TracedValue | None]
    ) -> None:
        self._curves, self._bits = curves, {port: 1 << at for at, port in enumerate(ports)}
        self.reach: dict[TracedValue, _Reach] = {}
        self.returns: dict[
            TracedValue, list[TracedValue]
        ] = {}  # for each weight, its products that take an earlier one's result
        self.fed = 0  # the weights whose later products meet a new input, as those of blocks tied in depth do not
        for value in trace.elements.values:
            is_node = value.operator is not None and value.operator.kind.endswith(("RNN", "GRU", "LSTM"))
            if not value.is_known and value.dtype.kind not in "iub" and value not in results and not is_node:
                self.reach[value] = self._reach(value)

    def bit(self, value: TracedValue) -> int:
        return self._bits.setdefault(value, 1 << len(self._bits))

    def _reach(self, value: TracedValue) -> _Reach:
        parents = [self.reach[parent] for parent in value.parents if parent in self.reach]
        direct = gated = blended = weighted = bent = again = 0
        for parent in parents:
            direct, gated, blended = direct | parent.direct, gated | parent.gated, blended | parent.blended
            weighted, bent, again = weighted | parent.weighted, bent | parent.bent, again | parent.again
        varying = [parent for parent in value.parents if not parent.is_known and parent.dtype.kind not in "iub"]
        kind = value.operator.kind if value.operator else ""
        for other in varying:
            if other.level or kind == "Concat":  # a mask that is added to scores is no input
                self.fed |= again & ~self.reach.get(other, _Reach()).weighted
        is_gate = len(varying) == 1 and any(parent.is_gate for parent in parents)
        weight = next((parent for parent in value.parents[:2] if parent.is_known and parent.size > 1), None)
        if weight is not None and (
            value.role == "product" or kind == "Conv" or (kind == "Mul" and weight.scalar is None)
        ):
            weight_bit = self.bit(weight)
            if weight_bit & bent:
                self.returns.setdefault(weight, []).append(value)
                again |= weight_bit
                if len(varying) > 1:  # a Gemm that adds the input's product itself
                    self.fed |= weight_bit & ~self.reach.get(varying[-1], _Reach()).weighted
            weighted |= direct | weight_bit
            if kind != "Mul":
                direct = gated = blended = 0
                is_gate = False
        elif self._curves.is_curve(value):
            bent, is_gate = bent | weighted, True
        elif kind == "Mul" and len(parents) == 2:
            for gate, factor in (parents, parents[::-1]):
                if gate.is_gate:
                    gated |= factor.direct
        elif kind in ("Add", "Sub", "Sum") and len(varying) > 1:
            blended |= gated
        return _Reach(direct | self._bits.get(value, 0), gated, blended, weighted, bent, again, is_gate)

    def cell(self, place: str, form: LayerForm, end: TracedValue, bits: int) -> OtherCell:
        """Return the cell that lies between these ports or weights and its `end`."""
        inside = [value for value in upstream([end]) if self.reach.get(value, _Reach()).any & bits]
        inside.sort(key=lambda value: value.order)
        products = [value for value in inside if value.role == "product"]
        if products and not any(parent.is_known for value in products for parent in value.parents[:2]):
            return OtherCell(place, form, reason="cannot be read, as its weights are fed and not stored")
        kinds = [value.operator.node.op_type for value in inside if value.role == "other" and value.operator]
        return OtherCell(place, form, tuple(kind for kind in dict.fromkeys(kinds) if kind not in _ORDINARY))


def other_cells(trace: Trace, curves: Curves, ports: Ports, passes: list[Pass]) -> list[OtherCell]:
    results = {result.source for steps in passes for link in steps.links for result in link.results.values()}
    bodies = list({body.path: body for body in trace.bodies}.values())
    carried = [(body, body.names[name], body.outputs[at]) for body in bodies for name, at in carried_by(body).items()]
    flow = _Flow(trace, curves, [*trace.top.inputs, *(port for _, port, _ in carried)], results)
    found: dict[object, OtherCell] = {}
    explained = 0  # the ports and weights that lead into the cells found so far
    for body, port, output in carried:
        reach, bit = flow.reach.get(output, _Reach()), flow.bit(port)
        if bit & (reach.bent | reach.blended) and body.owner is not None:
            place = body.owner.node.name or body.owner.outputs[0]
            form: LayerForm = "scan" if body.owner.kind == "Scan" else "loop"
            found.setdefault(body.path, flow.cell(place, form, output, bit))
            explained |= reach.any
    groups: list[tuple[int, int]] = []
    for weight, products in flow.returns.items():
        last, bit = products[-1], flow.bit(weight)
        if not bit & flow.fed or last.scope.frame.is_iteration or last not in ports.needed:
            continue
        reach = flow.reach[last]
        if not any(
            group_bit & reach.any and bit & seen for group_bit, seen in groups
        ):  # else another matrix of the same cell
            found[weight] = flow.cell(_name(products[0]), "unrolled", last, bit)
        groups.append((bit, reach.any))
        explained |= reach.any
    inputs = sum(flow.bit(port) for port in trace.top.inputs)
    for port in trace.top.inputs:
        bit = flow.bit(port)
        for output, declared in zip(trace.top.outputs, trace.top.graph.output, strict=True):
            reach = flow.reach.get(output, _Reach())
            is_named = all(_STATE_NAME.search(end.name.lower()) for end in (port, declared))
            is_state = bit & reach.blended or (bit & reach.bent and is_named)
            if is_state and output.size == port.size and (reach.bent & inputs).bit_count() > 1 and not bit & explained:
                found[port] = flow.cell(_name(output), "step", output, reach.any & inputs)
                explained |= reach.any
    return list(found.values())


def _name(value: TracedValue) -> str:
    return (value.operator.node.name if value.operator else "") or value.name
