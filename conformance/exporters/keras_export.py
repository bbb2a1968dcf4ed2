"""The `keras` export: Keras 3's own layers on TensorFlow, through `model.export(format="onnx")`."""

import io
import os
import tempfile
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from conformance.errors import UnavailableError
from conformance.exporters.base import Exporter, ModelSource, export_error
from conformance.frameworks.packing import pack
from conformance.networks.network import Network
from conformance.reference.layer import Layer

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
import keras
import tf2onnx  # noqa: F401  Keras imports it late, and would make a refusal of its absence
from keras import ops


class KerasExporter(Exporter):
    def __init__(self) -> None:
        if keras.backend.backend() != "tensorflow":
            raise UnavailableError(f"the keras export needs TensorFlow, and Keras runs on {keras.backend.backend()}")

    def export(self, source: ModelSource) -> onnx.ModelProto:
        network = source.network()
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            model = keras_model(network)
            model(list(network.signature.example.values()))  # Keras exports only a model that has been called
            path = Path(folder, "model.onnx")
            try:
                model.export(str(path), format="onnx", verbose=False, opset_version=network.opset)
            except Exception as error:
                raise export_error(error) from error
            exported = onnx.load(path)
        _name_outputs(exported.graph, network.outputs)
        return exported


def keras_model(network: Network) -> Any:
    """Return the network in Keras, with its own inputs and outputs.

    Keras's layers are batch first, and take a mask for the lengths.
    """
    inputs = {}
    for name, tensor in network.signature.example.items():
        shape = [size if isinstance(size, int) else None for size in network.shape(name)]
        inputs[name] = keras.Input(batch_shape=shape, dtype=tensor.dtype.name, name=name)
    given = dict(inputs)
    if network.layout == 0:
        given = {name: _rows_first(name, tensor) for name, tensor in inputs.items()}

    sequence, mask = given["X"], None
    if "sequence_lens" in given:
        steps = ops.cumsum(ops.ones_like(sequence[:, :, 0], dtype="int32"), axis=1)
        mask = ops.less_equal(steps, ops.expand_dims(given["sequence_lens"], 1))
    finals: dict[str, list[Any]] = {"h": [], "c": []}
    for depth, layer in enumerate(network.layers):
        names = "hc" if layer.cell == "lstm" else "h"
        states = [(name, depth * layer.directions + side) for side in range(layer.directions) for name in names]
        sequence, *last = _call(layer, sequence, mask, _initial_states(given, states))
        for (name, _), state in zip(states, last, strict=True):
            finals[name].append(state)

    outputs = {f"Y_{name}": ops.stack(states, axis=1) for name, states in finals.items() if states}
    outputs["Y"] = ops.stack(ops.split(sequence, network.layers[-1].directions, axis=2), axis=2)
    if network.layout == 0:
        outputs = {name: _rows_last(name, tensor) for name, tensor in outputs.items()}
    return keras.Model(list(inputs.values()), [outputs[name] for name in network.outputs])


def _rows_first(name: str, tensor: Any) -> Any:
    if name == "sequence_lens":
        return tensor
    return ops.transpose(tensor, (1, 0, 2))


def _rows_last(name: str, tensor: Any) -> Any:
    return ops.transpose(tensor, (1, 2, 0, 3) if name == "Y" else (1, 0, 2))


def _initial_states(given: dict[str, Any], states: list[tuple[str, int]]) -> list[Any] | None:
    """Return all of a layer's initial states or none, as Keras takes them."""
    present = [given[name] for name in ("initial_h", "initial_c") if name in given]
    if not present:
        return None
    zeros = ops.zeros_like(present[0])
    return [given.get(f"initial_{name}", zeros)[:, position] for name, position in states]


def _call(layer: Layer, sequence: Any, mask: Any, states: list[Any] | None) -> list[Any]:
    recurrent = _keras_layer(layer)
    outputs, *last = recurrent(sequence, mask=mask, initial_state=states)
    # Keras stores the one direction of a reverse layer as it does a forward layer's.
    stored = replace(layer, direction="forward") if layer.direction == "reverse" else layer
    recurrent.set_weights(list(pack([stored], "keras").values()))
    if layer.direction == "reverse":
        outputs = ops.flip(outputs, axis=1)  # go_backwards leaves them in the order in which they were computed
    return [outputs, *last]


def _keras_layer(layer: Layer) -> Any:
    functions = [function.name.lower() for function in layer.activations_of(0)]
    options = {
        "units": layer.hidden_size,
        "use_bias": layer.B is not None,
        "go_backwards": layer.direction == "reverse",
        "return_sequences": True,
        "return_state": True,
        "zero_output_for_mask": True,
        "activation": functions[-1],
    }
    if layer.cell == "rnn":
        one_way = keras.layers.SimpleRNN(**options)
    elif layer.cell == "gru":
        one_way = keras.layers.GRU(recurrent_activation=functions[0], reset_after=layer.reset_after, **options)
    else:
        one_way = keras.layers.LSTM(recurrent_activation=functions[0], **options)
    if layer.direction == "bidirectional":
        return keras.layers.Bidirectional(one_way)
    return one_way


def _name_outputs(graph: onnx.GraphProto, names: tuple[str, ...]) -> None:
    """Rename the outputs, which Keras calls Identity:0, Identity_1:0 and so on, in order."""
    for output, name in zip(graph.output, names, strict=True):
        graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
        output.name = name
