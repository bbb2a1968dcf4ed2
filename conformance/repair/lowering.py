"""Writing lifted nodes back as primitive operators, in the form that they had: a Loop, a Scan, or step after step."""

import numpy as np
import onnx

from conformance.graphs.building.folding import FoldingBuilder
from conformance.graphs.building.primitives import Repetition, add_primitives
from conformance.graphs.constants import Constants
from conformance.graphs.editing import tidy, unused_prefix
from conformance.graphs.nodes import INPUT_NAMES, OUTPUT_NAMES, CellOrigin, by_role, origin_of, read_layer
from conformance.graphs.walking import all_graphs, opset_of
from conformance.reference.layer import WEIGHT_NAMES


def lower(model: onnx.ModelProto) -> None:
    """Replace each lifted node of the model, in place."""
    names_from = FoldingBuilder(np.dtype(np.float32), unused_prefix(model.graph, "cell"), opset_of(model))
    for graph in reversed(list(all_graphs(model.graph))):
        # A lifted node's weights are stored, or else a repair has picked one direction out of stored ones.
        added, constants = names_from.nested(), Constants(graph, names_from.opset, through=["Gather"])
        for node in graph.node:
            if origin := origin_of(node):
                _add_in_place_of(node, origin, added, constants)
                del node.output[:]  # nothing needs it now, so it is tidied away
        added.append_to(graph, model.ir_version)
        tidy(graph)


def _add_in_place_of(node: onnx.NodeProto, origin: CellOrigin, added: FoldingBuilder, constants: Constants) -> None:
    inputs = by_role(INPUT_NAMES, node.input)
    for role, name in inputs.items():
        if role in WEIGHT_NAMES and name not in added.known:
            added.known[name] = np.asarray(constants.array(name))
    layer = read_layer(node, [added.known.get(name) for name in node.input]).reordered()
    added.dtype = added.known[inputs["W"]].dtype
    form: Repetition = origin.form if origin.form in ("loop", "scan") else "unrolled"
    add_primitives(added, layer, inputs, by_role(OUTPUT_NAMES, node.output), 0, form, origin.steps or None)
