"""An ONNX model as the source of a conversion. It is run, to see how its recurrent layers are really connected."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.model_loading import load_model
from conformance.diagnosis.arrays.model_weights import Producers, chosen_nodes, layers_of, rearranged_from
from conformance.diagnosis.evaluation.probes import probes_of
from conformance.diagnosis.weights.loaded_weights import check_usable
from conformance.diagnosis.weights.moving import ConversionOrigin, common_dtype, learned_states
from conformance.errors import InputError, NotExpressibleError, RefusedError
from conformance.frameworks.chains.links import Recurrent
from conformance.frameworks.chains.parts import ModelParts, recurrent_only
from conformance.graphs.cell_clamps import clamps_of, without_clamps
from conformance.graphs.nodes import INPUT_NAMES
from conformance.graphs.recognition.lifting import lift
from conformance.graphs.structure import labels_of
from conformance.graphs.walking import operands
from conformance.reference.forward import run
from conformance.reference.layer import Array, Feed, Tensors
from conformance.reference.program import LayerCall, drive, joined_directions
from conformance.wording import listed

_ROUNDING = 1e-6  # between a value and a rearrangement of it, which the interpreter may have rounded to float32


class _Call(NamedTuple):
    feed: Feed
    outputs: Tensors


class _Seen(NamedTuple):
    """One run of the model."""

    inputs: Tensors
    outputs: Tensors
    calls: dict[str, list[_Call]]  # by label


def origin_in_model(path: Path, modules: Sequence[str]) -> ConversionOrigin:
    """Return the model's recurrent layers, with their learned states and a list of what else the model does."""
    loaded = load_model(path)
    model = without_clamps(loaded)
    unpacked, stored = layers_of(model, modules)
    check_usable({f"weight {at} of the model": array for at, array in enumerate(stored)})
    lifted = lift(model).model
    nodes = list(chosen_nodes(lifted, modules).values())
    labels = {id(node): label for label, node in labels_of(lifted)}
    seen, omitted = _run(model)
    omitted += [f'the clamp on the cell state of "{name}"' for name in clamps_of(loaded)]
    calls = [seen.calls.get(labels[id(node)], []) for node, _ in nodes]
    stacks: list[list[int]] = []
    for stack in unpacked.stacks:
        for at in stack:
            if at == stack[0] or not _feeds(*nodes[at], calls[at], nodes[at - 1][0], calls[at - 1]):
                stacks.append([])
            stacks[-1].append(at)
    links, used = [], set[str]()
    for at, link in enumerate(recurrent_only(unpacked).recurrent):
        (node, scope), is_first = nodes[at], any(at == stack[0] for stack in stacks)
        if calls[at]:
            link, names = _with_learned_states(link, node, scope, calls[at][0].feed)
            used |= names
        if seen.calls:
            omitted += _around(link, calls[at], seen.inputs.get(rearranged_from(node.input[0], scope)), is_first)
        links.append(link)
    if computed := [name for name, output in seen.outputs.items() if not _is_output_of_layers(output, calls)]:
        omitted.append(f"the operators that give {listed(computed)}")
    unpacked = replace(unpacked, stacks=stacks, unused=[name for name in unpacked.unused if name not in used])
    parts = ModelParts([tuple(links[at] for at in stack) for stack in stacks], [], {}, [], None)
    dtype = common_dtype(stored)
    states = {role: state.astype(dtype) for role, state in learned_states(links).items()}
    left = [tensor for tensor in lifted.graph.initializer if tensor.name in unpacked.unused]
    rest = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in left}
    return ConversionOrigin(
        unpacked, parts, dtype, [link.name for link in links], states, rest, bool(modules), omitted=omitted
    )


def _run(model: onnx.ModelProto) -> tuple[_Seen, list[str]]:
    """Return a run on made-up inputs. If there can be none, return an empty one, and what is then unknown."""
    calls: dict[str, list[_Call]] = {}

    def record(call: LayerCall) -> Tensors:
        calls.setdefault(call.node, []).append(_Call(call.feed, run(call.layer, call.feed)))
        return calls[call.node][-1].outputs

    try:
        graph, inputs = accepted_inputs(model, {}, {}, seed=0)
    except NotExpressibleError:
        raise
    except (InputError, RefusedError):
        return _Seen({}, {}, {}), ["any other operators and initial states (it runs on no input that was made up)"]
    if graph.lifted.cells:
        probes_of(graph, inputs, seed=0)  # which holds the recognised cells against the file
    return _Seen(inputs, drive(graph.program(inputs)(), record), calls), []


def _feeds(
    node: onnx.NodeProto, scope: Producers, calls: list[_Call], lower: onnx.NodeProto, below: list[_Call]
) -> bool:
    """Return whether a layer takes the outputs of the one below as a stack does: step for step, and row for row."""
    if not calls or len(calls) != len(below) or rearranged_from(node.input[0], scope) not in lower.output:
        return False
    return all(
        _is_same(call.feed.X, joined_directions(other.outputs["Y"])) for call, other in zip(calls, below, strict=True)
    )


def _with_learned_states(
    link: Recurrent, node: onnx.NodeProto, scope: Producers, feed: Feed
) -> tuple[Recurrent, set[str]]:
    """Return the link with the initial states that no input affects, and the names of the values behind them."""
    used: set[str] = set()
    for role, name in zip(INPUT_NAMES, node.input, strict=False):
        state = {"initial_h": feed.initial_h, "initial_c": feed.initial_c}.get(role)
        if state is None or (state != state[:, :1]).any():
            continue
        behind = _behind(name, scope)
        if all(value in scope for value in behind):
            link = replace(link, **{role: np.asarray(state[:, :1], np.float64)})  # type: ignore[arg-type]
            used |= behind
    return link, used


def _behind(name: str, scope: Producers) -> set[str]:
    """Return the values whose elements this one depends on. Those that are not in the scope are fed."""
    found, waiting = set(), [name]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            source = scope.get(name)
            if isinstance(source, onnx.NodeProto) and source.op_type not in ("Shape", "Size"):
                waiting += operands(source)
    return found


def _around(link: Recurrent, calls: list[_Call], fed: Array | None, is_first: bool) -> Iterator[str]:
    """Yield what the model does to call a layer, beyond giving it an input of the model or the layer below's output."""
    if len(calls) != 1:
        yield f"the control flow around {link.name}"
        return
    feed = calls[0].feed
    if is_first and (fed is None or not _is_transposed(fed, feed.X)):
        yield f"the operators before {link.name}"
    if feed.lengths is not None and (feed.lengths != feed.steps).any():
        yield f"the sequence lengths of {link.name}"
    for state, learned in ((feed.initial_h, link.initial_h), (feed.initial_c, link.initial_c)):
        if state is not None and learned is None and state.any():
            yield f"the initial state that {link.name} is given"
            return


def _is_output_of_layers(output: Array, calls: list[list[_Call]]) -> bool:
    """Return whether a model's output is a layer's sequence, its last step or final states, with axes in any order."""
    replies = [layer_calls[-1].outputs for layer_calls in calls if layer_calls]
    candidates = [tensor for reply in replies for tensor in reply.values()]
    candidates += [joined_directions(reply["Y"])[steps] for reply in replies for steps in (slice(None), -1)]
    for name in ("Y_h", "Y_c"):
        states = [reply[name] for reply in replies if name in reply]
        if len({state.shape[1:] for state in states}) == 1:
            candidates.append(np.concatenate(states))
    return isinstance(output, np.ndarray) and any(_is_transposed(output, tensor) for tensor in candidates)


def _is_transposed(first: Array, second: Array) -> bool:
    first, second = np.squeeze(first), np.squeeze(second)
    orders = permutations(range(first.ndim)) if first.ndim == second.ndim else ()
    return any(_is_same(first.transpose(order), second) for order in orders)


def _is_same(first: Array, second: Array) -> bool:
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    return first.shape == second.shape and np.allclose(first, second, rtol=_ROUNDING, atol=0, equal_nan=True)
