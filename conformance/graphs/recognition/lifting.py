"""From a model whose cells are primitive operators to the same model with recurrent nodes."""

import gc
import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import onnx

from conformance.errors import InputError
from conformance.files.limits import PROTOBUF_BYTES
from conformance.graphs.inlining import with_functions_inlined
from conformance.graphs.nodes import recurrent_nodes
from conformance.graphs.recognition.found_cells import RecognisedCell, described
from conformance.graphs.recognition.reading.other_cells import OtherCell, other_cells
from conformance.graphs.recognition.reading.passes import Pass, PassReader
from conformance.graphs.recognition.reading.ports import Ports
from conformance.graphs.recognition.rewriting.rewriter import Rewriter, Rewritten, loops_around, step_by_step
from conformance.graphs.recognition.screening import may_hold_cells
from conformance.graphs.recognition.tracing.other_sizes import UncheckableError, at_other_sizes
from conformance.graphs.recognition.tracing.sizes import best_trace, traced
from conformance.graphs.recognition.tracing.trace import FAILURES, Trace
from conformance.graphs.recognition.tracing.values import Path, Shape, TracedValue

_REMEMBERED = 4  # models. One diagnosis asks about its model several times, and then about the repaired one.
_NOT_LIFTED = "is an {}, but its tensors are arranged in a way that cannot be followed"


@dataclass(frozen=True, eq=False)
class Lifted:
    """A model with recurrent nodes in place of its cells of primitive operators, and what was found in it."""

    model: onnx.ModelProto  # with the same inputs and outputs; the original itself if it has no such cell
    original: onnx.ModelProto
    cells: Mapping[str, RecognisedCell] = field(default_factory=dict)  # by label
    others: tuple[OtherCell, ...] = ()
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # that it was lifted with


_latest: dict[object, Lifted] = {}


def lift(
    model: onnx.ModelProto, shapes: Mapping[str, Shape] | None = None, kept: Iterable[str] = (), pairs: bool = True
) -> Lifted:
    """Return the model with its recognised cells as recurrent nodes. Neither model may be changed afterwards.

    `shapes` are those of real inputs, which help where the model declares too little. `kept` names values of the top
    graph that are wanted beside its outputs. Without `pairs`, two passes never become one bidirectional layer.
    """
    if not may_hold_cells(model) or _stored_bytes(model) > PROTOBUF_BYTES / 2:
        return Lifted(model, model)
    kept = tuple(sorted(set(kept) - {value.name for value in model.graph.output}))
    key = (hashlib.sha256(model.SerializeToString()).digest(), kept, pairs)
    shapes = dict(shapes or {})
    if key in _latest and (_latest[key].cells or _latest[key].shapes == shapes):
        found = _latest[key]
    else:
        try:
            with _collection_paused():
                found = _latest[key] = replace(_lifted(model, shapes, kept, pairs), shapes=shapes)
        except (*FAILURES, RecursionError) as error:
            # Whoever runs an invalid model says what is wrong with it, and a model's own nodes need no recognition.
            if recurrent_nodes(model):
                return Lifted(model, model)
            unread = OtherCell(model.graph.name, "unrolled", reason=f"cannot be read, if there is one: {error!r}")
            return Lifted(model, model, others=(unread,))
        if len(_latest) > _REMEMBERED:
            del _latest[next(iter(_latest))]
    return replace(found, model=found.model if found.cells else model, original=model)


@contextmanager
def _collection_paused() -> Iterator[None]:
    """Pause the garbage collector.

    A trace is many small objects that all stay alive, and Python would search them again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _stored_bytes(model: onnx.ModelProto) -> int:
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer)


class _Reading:
    """One trace, and the passes in it."""

    def __init__(self, trace: Trace, kept: Collection[str]) -> None:
        self.trace, self.ports = trace, Ports(trace, kept)
        reader = PassReader(trace, self.ports)
        self.passes, self.curves = reader.passes(), reader.curves


def _lifted(model: onnx.ModelProto, shapes: Mapping[str, Shape], kept: Collection[str], pairs: bool) -> Lifted:
    with suppress(InputError):
        model = with_functions_inlined(model)
    reading = _Reading(best_trace(model, shapes), kept)
    others = other_cells(reading.trace, reading.curves, reading.ports, reading.passes)
    # A loop with an unknown cell might, once sealed, show a part of it that passes for a known one.
    unknown_cells = {other.place for other in others}
    is_cautious, found = False, reading.passes
    while reading.passes:
        result = _rewritten(reading, kept, pairs, is_cautious)
        sealed = _loops_to_seal(result.failed)
        if not result.failed and not _holds_at_other_sizes(result, reading, shapes, kept, pairs, is_cautious):
            result.failed = reading.passes
            sealed = _loops_to_seal(reading.passes)
            if not sealed and not is_cautious:
                is_cautious = True
                continue
        if not result.failed:
            return Lifted(result.model, model, described(result, reading.trace, reading.ports), tuple(others))
        if not sealed:
            break
        trace = reading.trace
        reading = _Reading(traced(model, trace.sizes, shapes, {*trace.sealed, *sealed}), kept)
        reading.passes = [steps for steps in reading.passes if unknown_cells.isdisjoint(_loop_names(steps))]
    for steps in {steps.weights: steps for steps in found}.values():
        reason = _NOT_LIFTED.format(steps.weights.layer.cell.upper())
        others.append(OtherCell(steps.links[0].root.name, "step", reason=reason))
    return Lifted(model, model, others=tuple(others))


def _loop_names(steps: Pass) -> list[str]:
    return [loop.owner.node.name or loop.owner.outputs[0] for loop in loops_around(steps) if loop.owner]


def _loops_to_seal(passes: list[Pass]) -> set[Path]:
    """Return the outermost loop around each pass.

    Once that is sealed, each step is lifted where it stands, inside it.
    """
    sealed = set()
    for steps in passes:
        sealed.update([loop.path for loop in loops_around(steps) if not loop.is_sealed][:1])
    return sealed


def _rewritten(reading: _Reading, kept: Collection[str], pairs: bool, is_cautious: bool) -> Rewritten:
    """Return the model with nodes in place of the passes, or the passes that failed.

    Unrolled steps that cannot be one node become a node each. All do, if `is_cautious`.
    """
    apart: set[TracedValue] = set()
    more = reading.passes if is_cautious else []
    while True:
        apart.update(steps.links[0].root for steps in more)
        passes = step_by_step(reading.passes, apart)
        try:
            result = Rewriter(reading.trace, passes, kept, pairs).rewritten()
        except InputError:  # a cycle: a tensor that a layer takes also holds something that it gives
            result = Rewritten(reading.trace.model, failed=passes)
        more = [steps for steps in result.failed if len(steps.links) > 1]
        if not more or _loops_to_seal(result.failed):
            return result


def _holds_at_other_sizes(
    result: Rewritten,
    reading: _Reading,
    shapes: Mapping[str, Shape],
    kept: Collection[str],
    pairs: bool,
    is_cautious: bool,
) -> bool:
    """Return whether other sizes give the same rewrite, although a trace follows indices that come from shapes."""
    # A step that is lifted where it stands still gets its input from the model's own indexing.
    is_in_place = not _loops_to_seal(reading.passes) and (
        is_cautious or all(len(steps.links) == 1 for steps in reading.passes)
    )
    try:
        for other in at_other_sizes(reading.trace, shapes, only_near=is_in_place):
            again = _rewritten(_Reading(other, kept), kept, pairs, is_cautious)
            if again.failed or again.model != result.model:
                return False
    except UncheckableError:
        return False
    return True
