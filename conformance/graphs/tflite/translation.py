"""From a .tflite file to an ONNX model with the same inputs and outputs."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.formats.registry import TFLITE_MARK
from conformance.files.originals import Original, attach
from conformance.files.sources import opened, parsed_as, reading
from conformance.graphs.building.builder import GraphBuilder, model_of
from conformance.graphs.tflite import control, operators, recurrent
from conformance.graphs.tflite.flatbuffer import Flatbuffer, Table, integers, text
from conformance.graphs.tflite.subgraph import Subgraph, Translation
from conformance.graphs.walking import all_nodes
from conformance.wording import listed

_OPSET = 20
_RULES = operators.RULES | recurrent.RULES | control.RULES


def read_tflite(path: Path, exposes_state: bool = False) -> onnx.ModelProto:
    """Return the model that computes the file's first call.

    With `exposes_state` it computes any call: each state that LiteRT keeps by itself is an input and an output.
    """
    with reading(path), opened(path) as source, parsed_as("a LiteRT model"):
        if source.head[4:8] != TFLITE_MARK:
            raise InputError(f"it is named like a LiteRT model, but begins with {source.head[:16]!r}")
        file = Flatbuffer(source.read(limits.TFLITE_BYTES))
        _require_operators(file)
        model = _translated(Translation(file, _RULES, exposes_state))
        onnx.checker.check_model(model)
        return model


def _require_operators(file: Flatbuffer) -> None:
    used = (file.kind_of(operator) for graph in file.model.subgraphs for operator in graph.operators or ())
    if lacking := sorted(set(used) - _RULES.keys()):
        advice = "give the ONNX model or the weights that it was made from"
        if any(name.startswith("FlexTensorList") for name in lacking):
            advice = "convert it with a fixed batch size, which needs no TensorFlow operators"
        raise InputError(f"it uses {listed(lacking, 12)}, which conformance cannot compute; {advice}")


def _translated(whole: Translation) -> onnx.ModelProto:
    graph = GraphBuilder(np.dtype(np.float32), "tflite", _OPSET)
    main = Subgraph(whole, 0, graph)
    signature = next((one for one in whole.file.model.signatureDefs or () if not one.subgraphIndex), None)
    fed, given = integers(main.table.inputs), integers(main.table.outputs)
    inputs = [_port(main, index, signature and signature.inputs) for index in fed]
    outputs = [_port(main, index, signature and signature.outputs) for index in given]
    tensors = {port.name: index for port, index in zip((*inputs, *outputs), (*fed, *given), strict=True)}
    results = main.translated([port.name for port in inputs])
    for key, state in whole.states.items() if whole.exposes_state else ():
        inputs.append(state)
        outputs.append(helper.make_value_info(f"state_out_{key}", state.type))
        results.append(whole.variables[key])
        if key.isdigit():
            tensors |= dict.fromkeys((state.name, outputs[-1].name), int(key))
    for result, port in zip(results, outputs, strict=True):
        graph.add("Identity", [result], [port.name])
    model = model_of(graph.graph(text(main.table.name) or "main", inputs, outputs), _OPSET)
    model.ir_version = max(model.ir_version, 10)  # from which nodes carry metadata
    for domain in {node.domain for node in all_nodes(model.graph)} - {""}:
        model.opset_import.add(domain=domain, version=1)
    attach(model, Original(whole.file.data, tensors, bool(whole.states), whole.has_float16))
    return model


def _port(main: Subgraph, index: int, named: list[Table] | None) -> onnx.ValueInfoProto:
    """Return an input or output, under its name in the signature if the file has one."""
    tensor = main.table.tensors[index]
    names = [text(entry.name) for entry in named or () if entry.tensorIndex == index]
    sizes = integers(tensor.shapeSignature) or integers(tensor.shape)
    main.file.budget.claim_array(integers(tensor.shape), 1)
    name = main.whole.unique(names[0]) if names else main.name_for(index)
    return main.graph.value(name, [None if size < 0 else size for size in sizes], main.file.dtype_of(tensor))
