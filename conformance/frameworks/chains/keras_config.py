"""A saved Keras model's configuration as an outline."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from conformance.errors import InputError, NotExpressibleError
from conformance.frameworks.chains.links import UNIT_LENGTH
from conformance.frameworks.chains.outline import OutlineStage, StageKind
from conformance.frameworks.finding.keys import natural, slashed
from conformance.reference.layer import Cell

_CELLS: dict[str, Cell] = {"SimpleRNN": "rnn", "GRU": "gru", "LSTM": "lstm", "CuDNNGRU": "gru", "CuDNNLSTM": "lstm"}
_NO_EFFECT = ("InputLayer", "Identity", "ActivityRegularization", "GaussianNoise")
_REDUCING: dict[str, StageKind] = {"GlobalAveragePooling1D": "mean", "GlobalMaxPooling1D": "max", "Flatten": "flatten"}
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies")  # the second is that of Keras 2.13 and before
_DROPS_MASKS = (3, 16)  # the version from which a recurrent layer uses a mask, but does not pass it on
_SOURCE = re.compile(r'\["([^"]*)", \d+, (\d+)')  # a layer's name, which of its calls, and which of its outputs


def keras_outline(config: Any, keys: Iterable[str], version: str) -> list[OutlineStage]:
    """Return the layers that a Keras configuration states, in turn.

    `keys` are those of the weights. They show how this version of Keras files its layers.
    """
    if not config:
        return []
    paths = [slashed(key) for key in keys]
    try:
        stages = list(_Walk(paths).stages(config, OutlineStage()))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the Keras configuration is malformed ({type(error).__name__}: {error})") from error
    if tuple(map(int, re.findall(r"\d{1,9}", version)[:2])) >= _DROPS_MASKS:
        stages = [replace(stage, passes_mask=False) for stage in stages]
    if any("/vars/" in path for path in paths):
        return [replace(stage, path=stage.path.strip("/")) for stage in stages]
    return [replace(stage, path="") for stage in stages]


class _Walk:
    def __init__(self, paths: list[str]) -> None:
        self._folders = {"/" + path[: mark.start()] for path in paths for mark in re.finditer("/", path)}

    def stages(self, layer: Any, outer: OutlineStage) -> Iterator[OutlineStage]:
        kind, config = layer["class_name"], layer["config"]
        if isinstance(config, list):  # the first Keras 2 stored a Sequential as a bare list
            yield from self._model(config, outer)
        elif "layers" in config:
            yield from self._model(config["layers"], outer)
        elif kind == "Bidirectional":
            yield from self._bidirectional(config, outer)
        elif kind == "TimeDistributed":
            yield from self.stages(config["layer"], replace(outer, path=f"{outer.path}/layer"))
        elif kind == "StackedRNNCells":
            cells = list(self._filed(config["cells"], f"{outer.path}/cells"))
            for child, path in cells:
                names = (*outer.names, str(child["config"].get("name")))
                whole = outer.gives_sequence or child is not cells[-1][0]
                yield from self.stages(child, replace(outer, path=path, names=names, gives_sequence=whole))
        elif kind == "RNN":
            yield from self.stages(config["cell"], _stepping(config, outer))
        elif kind in _CELLS:
            yield _cell(kind, config, _stepping(config, outer))
        elif kind.removesuffix("Cell") in _CELLS:
            yield _cell(kind.removesuffix("Cell"), config, outer)
        elif kind not in _NO_EFFECT and not kind.endswith(("Dropout", "Dropout1D")):
            yield _plain(kind, config, replace(outer, title=kind))

    def _bidirectional(self, config: Any, outer: OutlineStage) -> Iterator[OutlineStage]:
        forward, backward = config["layer"], config.get("backward_layer") or config["layer"]
        if forward["config"].get("go_backwards"):
            raise NotExpressibleError(f"the forward layer of {config.get('name')} has go_backwards=True")
        outer = replace(outer, merge_mode=config.get("merge_mode", "concat"))
        yield from self.stages(forward, replace(outer, path=f"{outer.path}/forward_layer", backward=False))
        yield from self.stages(backward, replace(outer, path=f"{outer.path}/backward_layer", backward=True))

    def _model(self, layers: list[Any], outer: OutlineStage) -> list[OutlineStage]:
        """The layers in one line, with skip connections. Any other branch becomes a stage that is not computed."""
        container = next(
            (folder for folder in _CONTAINERS if f"{outer.path}/{folder}" in self._folders), _CONTAINERS[0]
        )
        made: dict[str, list[OutlineStage]] = {}
        inputs = {layer["config"].get("name") for layer in layers if layer["class_name"] == "InputLayer"}
        for child, path in self._filed(layers, f"{outer.path}/{container}"):
            name = str(child["config"].get("name"))
            sources = _SOURCE.findall(json.dumps(child.get("inbound_nodes", []), ensure_ascii=False))
            names = [source for source, _ in sources]
            line = [earlier for earlier in made if earlier not in inputs]
            expected = set(line[-1:]) or inputs
            is_shared = len(child.get("inbound_nodes", [])) > 1
            of_child = list(self.stages(child, OutlineStage(names=(name,), path=path)))
            if child["class_name"] == "Add" and len(set(names)) == 2 and line and line[-1] in names:
                skipped = next(source for source in names if source != line[-1])
                made[skipped].append(OutlineStage("keep", (skipped,)))
                of_child = [OutlineStage("add", (skipped,))]
            elif names and (is_shared or names[0] not in expected or set(names) - expected - inputs):
                of_child.insert(0, OutlineStage(names=(name,), title="a branch of the model"))
            elif sources and sources[0][1] != "0":
                of_child.insert(0, OutlineStage(names=(name,), title="fed with a state"))
            made[name] = of_child
        return [stage for of_layer in made.values() for stage in of_layer]

    def _filed(self, layers: list[Any], folder: str) -> Iterator[tuple[Any, str]]:
        """Yield each layer with the path of its weights.

        A layer is filed under its class's name, numbered from the second of that class; Keras 2.13 skips numbers.
        """
        names = [
            re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", layer["class_name"]).lower() for layer in layers
        ]
        present = {}
        for name in set(names):
            pattern = re.compile(rf"{re.escape(folder)}/{re.escape(name)}(?:_\d+)?")
            present[name] = sorted(filter(pattern.fullmatch, self._folders), key=natural)
        seen: Counter[str] = Counter()
        for layer, name in zip(layers, names, strict=True):
            if len(present[name]) == names.count(name):
                yield layer, present[name][seen[name]]
            else:
                yield layer, f"{folder}/{name}_{seen[name]}".removesuffix("_0")
            seen[name] += 1


def _stepping(config: Any, outer: OutlineStage) -> OutlineStage:
    in_pair = outer.backward is not None
    gives_sequence = bool(config.get("return_sequences"))
    return replace(
        outer,
        path=f"{outer.path}/cell",
        own_name=str(config.get("name")),
        go_backwards=bool(config.get("go_backwards")) and not in_pair,
        gives_sequence=gives_sequence,
        zeroes_masked=bool(config.get("zero_output_for_mask")) or (in_pair and gives_sequence),
        time_major=bool(config.get("time_major")),
    )


def _cell(kind: str, config: Any, outer: OutlineStage) -> OutlineStage:
    cell = _CELLS[kind]
    gate = _function(config.get("recurrent_activation", "sigmoid"))
    candidate = _function(config.get("activation", "tanh"))
    functions = {"rnn": (candidate,), "gru": (gate, candidate), "lstm": (gate, candidate, candidate)}[cell]
    reset_after = None
    if cell == "gru":
        reset_after = kind == "CuDNNGRU" or bool(config.get("reset_after"))
    return replace(outer, kind="cell", cell=cell, functions=functions, reset_after=reset_after)


def _plain(kind: str, config: Any, stage: OutlineStage) -> OutlineStage:
    match kind:
        case "Dense":
            return replace(stage, kind="dense", function=_function(config.get("activation")))
        case "Embedding":
            return replace(stage, kind="embedding", mask_value=0.0 if config.get("mask_zero") else None)
        case "Masking":
            return replace(stage, kind="masking", mask_value=float(config.get("mask_value", 0.0)))
        case "Activation":
            return replace(stage, kind="function", function=_function(config.get("activation")))
        case "Softmax" if config.get("axis", -1) in (-1, [-1]):
            return replace(stage, kind="function", function="softmax")
        case "UnitNormalization" if config.get("axis", -1) in (-1, [-1]):
            return replace(stage, kind="function", function=UNIT_LENGTH)
        case "ReLU" if config.get("max_value") is None and not config.get("threshold"):
            return replace(stage, kind="function", function="leaky_relu", slope=float(config.get("negative_slope", 0)))
        case "LeakyReLU":
            slope = float(config.get("negative_slope", config.get("alpha")))
            return replace(stage, kind="function", function="leaky_relu", slope=slope)
    if kind in _REDUCING and config.get("data_format") != "channels_first":
        return replace(stage, kind=_REDUCING[kind])
    return stage


def _function(entry: Any) -> str:
    """A function's name. Custom ones are saved as dictionaries, and may reuse the name of a built-in one."""
    if isinstance(entry, dict):
        return f"the custom function {entry.get('config')}"[:100]
    return str(entry or "linear")
