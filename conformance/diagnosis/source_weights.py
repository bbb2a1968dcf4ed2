"""A model's weights against the ones that it was made from. Both are run on a probe, so no outputs are needed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from conformance.attribution.doubts import cannot_tell
from conformance.attribution.evidence import Evidence, combined
from conformance.attribution.explain import explain
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.noise import Noise
from conformance.attribution.trial import Trial
from conformance.attribution.verdicts import Divergence
from conformance.causes import Change
from conformance.diagnosis.against.accounting import account_for
from conformance.diagnosis.against.graph import places_of, tensors_in_graph
from conformance.diagnosis.against.named_tensors import names_of, tensors_in_file
from conformance.diagnosis.against.tensor_forms import coarsest, rounding_of
from conformance.diagnosis.against.whole import NOT_RUN, WholeSource
from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.layer_pairing import LayerPairing, module_of, pair_layers
from conformance.diagnosis.arrays.model_loading import is_onnx, load_model
from conformance.diagnosis.arrays.model_weights import chosen_nodes, layers_in, layers_of
from conformance.diagnosis.arrays.same_weights import share_numbers
from conformance.diagnosis.evaluation.probes import require_read_rightly
from conformance.diagnosis.weights.loaded_weights import LoadedWeights, load_weights
from conformance.errors import InputError, NotExpressibleError
from conformance.files.convention_files import convention_named
from conformance.frameworks.finding.keys import chosen_by, is_sorted
from conformance.graphs.recognition.lifting import Lifted, lift
from conformance.graphs.structure import labelled, may_reverse_time
from conformance.reference.activations import TANH
from conformance.reference.arithmetic import round_to_bits
from conformance.reference.forward import run
from conformance.reference.layer import ONNX_GATES, WEIGHT_NAMES, Array, Feed, Layer, Tensors
from conformance.reference.program import LayerCall
from conformance.reference.tolerance import PRECISIONS, Precision, digit_effects, errors, magnitude
from conformance.repair.model import repair
from conformance.wording import listed

_UNRELATED_SHARE = 0.1  # of a search, on other numbers: enough for rounded weights under one or two changes
_DRAWS = 3  # as many as `digit_effects` has its margin for


class SourceWeights:
    """The weights that a model was made from, which it can be compared with and repaired to."""

    def __init__(
        self,
        weights: Any,
        convention: str | None,
        raw_dtype: str | None,
        unpacking: Mapping[str, Any],
        whole: WholeSource | None = None,
    ) -> None:
        """`whole` is the source as a model that can be run, if it is one."""
        self.modules: Sequence[str] = unpacking.get("modules") or ()
        self.is_narrowed = bool(self.modules or unpacking.get("keys"))
        self.whole = None if self.is_narrowed else whole
        if is_onnx(weights):
            model = load_model(weights)
            self._framework = convention_named(convention or "onnx")
            lifted = lift(model).model
            self.others = tensors_in_graph(lifted, self.modules)
            recurrent = _recurrent_among(self.modules, lambda module: chosen_nodes(lifted, [module]))
            self._unpacked, self._stored = layers_of(model, recurrent)
            self._printed, self._is_configured, self._is_ordered = 0.0, True, True
            places = dict(zip(labelled(lifted), places_of(lifted), strict=True))
            self._layer_modules = [places[label].module for label in chosen_nodes(lifted, recurrent)]
        else:
            loaded = load_weights(weights, convention, raw_dtype, unpacking)
            recurrent = _recurrent_among(self.modules, lambda module: _only(loaded, [module]).unpacked)
            loaded = _only(loaded, recurrent)
            self._framework, self._unpacked, self._stored = loaded.framework, loaded.unpacked, loaded.stored
            used = [key for key in loaded.file.resolution if key not in self._unpacked.unused]
            self._printed = max((float(loaded.file.resolution[key].max(initial=0)) for key in used), default=0.0)
            self._is_configured = bool(self._unpacked.outline)
            self._is_ordered = self._is_configured or not is_sorted(loaded.file.arrays)
            self._layer_modules = [module_of(name) for name in self._unpacked.names]
            self.others = tensors_in_file(loaded, self.modules)
        for module in self.modules:
            if module not in recurrent and not chosen_by(module, names_of(self.others)):
                raise InputError(f"--module {module} names no part of the source that has weights")
        self.tensors = [*self._stored, *(matrix for layer in self._unpacked.layers for matrix in _matrices(layer))]
        self._states_activations = "activations" in unpacking or self._is_configured

    def compare(self, model: onnx.ModelProto, budget: float = 1.0) -> Evidence:
        """Return the evidence on all of the model's weights."""
        found, lifted = self.compare_layers(model, budget), self._lifted(model)
        if lifted.others:  # their weights cannot be told from the other constants, and they are in doubt already
            return found
        constants = tensors_in_graph(lifted.model, self.modules)
        if self.is_narrowed and not self.modules:
            constants = [replace(constant, is_asked=False) for constant in constants]
        found = account_for(constants, self.others).added_to(found)
        if not found.agrees:
            return found
        return self.whole.added_to(found, model, budget) if self.whole else found.noting(NOT_RUN)

    def compare_layers(
        self, model: onnx.ModelProto, budget: float = 1.0, dithered: Sequence[onnx.ModelProto] = ()
    ) -> Evidence:
        """Return the evidence on the recurrent layers alone.

        For a quantised model, `dithered` are copies with each weight moved within its rounding.
        """
        lifted = self._lifted(model)
        doubts = [f"{other} It cannot be compared." for other in lifted.others]
        doubts += [
            f'"{label}" is given x @ W already computed, so it has no input weights to compare.'
            for label, cell in lifted.cells.items()
            if not cell.has_input_weights
        ]
        if doubts and not labelled(lifted.model):
            return Evidence().doubting(*map(cannot_tell, doubts))
        in_model, stored = layers_in(lifted.model)
        precision, places = coarsest(*self._stored, *stored), places_of(lifted.model)
        pairing = pair_layers(in_model.layers, places, self._unpacked, self._layer_modules, self.is_narrowed)
        moved = [layers_in(self._lifted(copy).model)[0].layers for copy in dithered]
        notes, parts = list(self._unpacked.notes), []
        for at, (label, layer) in enumerate(zip(labelled(lifted.model), in_model.layers, strict=True)):
            if at not in pairing.chosen:
                if self.is_narrowed and not pairing.left_out:
                    notes.append(f'"{label}" is outside the part that you named, and is not compared.')
                elif label not in lifted.cells or lifted.cells[label].has_input_weights:
                    sizes = f"{layer.input_size} inputs and {layer.hidden_size} units"
                    what = f"the source has no {layer.cell.upper()} with {sizes}"
                    parts.append(Evidence(place=Divergence("W", what, label)))
                continue
            if owner := self._real_owner(layer, pairing, at, precision.unit):
                what = f"it holds the weights of the source's {owner}, and not those of {pairing.chosen[at].name}"
                parts.append(Evidence(place=Divergence("W", what, label)))
                continue
            source = pairing.chosen[at].layer
            if source.direction != layer.direction and (doubt := self._doubt_of_direction(source, lifted, label)):
                source = replace(source, direction=layer.direction)
                notes.append(f'{doubt}, so the direction of "{label}" is not checked.')
            if self._may_choose(layer) and source.activations_of(0) != layer.activations_of(0):
                source = replace(source, activations=layer.activations)
                notes.append(f'Weights do not state activations, so those of "{label}" are not checked.')
            call = _call(label, layer, source.clip)
            if dithered:
                parts.append(_judged_as_rounded(call, source, [copied[at] for copied in moved], budget))
            else:
                parts.append(self._judged(call, source, precision, budget))
        if doubts:  # what the source has besides may well be these
            parts.append(Evidence().doubting(*map(cannot_tell, doubts)))
        elif pairing.left_out:
            parts.append(Evidence(place=Divergence("W", f"no node has the source's {listed(pairing.left_out)}")))
            notes.append("If the model is only a part of the source, choose that part with --module.")
        return combined(parts).noting(*notes).doubting(*pairing.doubts(places, self._is_ordered))

    def _real_owner(self, layer: Layer, pairing: LayerPairing, node: int, unit: float) -> str | None:
        """Return the name of the source layer whose weights a node holds in place of its own."""
        chosen = pairing.chosen[node]
        if share_numbers(layer, chosen.layer, unit, self._printed):
            return None
        rivals = [rival for rival in pairing.rivals(node) if rival.index != chosen.index and rival.layer.W.any()]
        return next((rival.name for rival in rivals if share_numbers(layer, rival.layer, unit, self._printed)), None)

    def repair(self, model: onnx.ModelProto, found: Evidence) -> tuple[onnx.ModelProto, str]:
        def check(fixed: onnx.ModelProto, changes: Sequence[Change]) -> str:
            again = self.compare(fixed, budget=0)
            if not again.is_exact:
                raise NotExpressibleError("the nearest model that ONNX can express still differs from the source")
            if again.doubts:
                raise NotExpressibleError("other weights are not accounted for, so a repair could not be checked")
            if lifted.cells:
                for written in (model, fixed):
                    require_read_rightly(written, accepted_inputs(model, {}, {}, seed=0)[1])
            return f"Run in float64, its recurrent nodes are within {again.error:.1e} of the source's."

        lifted = self._lifted(model)
        layers = zip(labelled(lifted.model), layers_in(lifted.model)[0].layers, strict=True)
        return repair(model, {label: _call(label, layer) for label, layer in layers}, found, check, lifted)

    def _lifted(self, model: onnx.ModelProto) -> Lifted:
        """Return the model with its cells as recurrent nodes.

        A forward and a backward pass are one layer only if the source has them so.
        """
        return lift(model, pairs=any(layer.directions == 2 for layer in self._unpacked.layers))

    def _may_choose(self, layer: Layer) -> bool:
        framework = self._framework
        offered = framework.rnn_activations
        if layer.cell == "rnn":
            chooses = offered is None or set(layer.activations) <= {TANH, *offered}
        else:
            chooses = framework.chooses != "none"
        return chooses and not self._states_activations

    def _doubt_of_direction(self, source: Layer, lifted: Lifted, label: str) -> str | None:
        cell = lifted.cells.get(label)
        if cell is not None and (cell.form == "step" or not cell.is_whole):
            return "The graph takes one step at a time"
        if cell is not None and source.direction == "forward" and not self._is_configured:
            return "A cell's weights do not say which way it is run"
        if source.direction == "forward" and "reverse" in self._framework.directions and not self._is_configured:
            return "Weights do not say which way they run"
        return "The graph may reverse the sequence itself" if may_reverse_time(lifted.model) else None

    def _judged(self, call: LayerCall, source: Layer, precision: Precision, budget: float) -> Evidence:
        observed = run(source, call.feed)
        resolution = {}
        if self._printed:
            moved = [run(_moved(source, self._printed, seed), call.feed) for seed in range(_DRAWS)]
            resolution = {name: np.asarray(effect) for name, effect in digit_effects(observed, moved, {}).items()}
        if not share_numbers(call.layer, source, precision.unit, self._printed):
            budget *= _UNRELATED_SHARE
        found = explain(Problem.of_call(call, observed, precision, resolution), budget)
        found = replace(found, notes=(), place=None)
        if found.arithmetic:
            found = found.noting(f"The difference from the source is what {found.arithmetic} gives.")
        if found.explanations:
            return found
        # A probe can miss one weight of a saturated unit, so the numbers have the last word.
        if place := _first_difference(call, source, precision, 2 * self._printed):
            if not found.arithmetic:
                narrower = _rounded_to(call, source, observed)
                return Evidence(agrees=bool(narrower), arithmetic=narrower, place=place, error=found.error)
            return found.noting(f"The weights differ by rounding: {place}.")
        return found


def _rounded_to(call: LayerCall, source: Layer, outputs: Tensors) -> str | None:
    """Return the narrower type that a layer's weights went through, if they are otherwise the source's."""
    for precision in (PRECISIONS["bfloat16"], PRECISIONS["float16"]):
        matrices = (call.layer.W, call.layer.R)
        is_narrow = all(np.array_equal(matrix, round_to_bits(matrix, precision.bits)) for matrix in matrices)
        is_near = is_narrow and not _first_difference(call, source, precision, 0.0)
        if is_near and Trial(Problem.of_call(call, outputs, precision)).fits():
            return f"{precision.name} weights"
    return None


def _judged_as_rounded(call: LayerCall, source: Layer, dithered: Sequence[Layer], budget: float) -> Evidence:
    problem = Problem.of_call(call, run(source, call.feed))
    exact, *draws = (
        run(variant, call.feed, forced_states=problem.observed_states) for variant in (call.layer, *dithered)
    )
    noise = Noise([{name: draw[name] - exact[name] for name in exact} for draw in draws])
    found = explain(replace(problem, noise=noise), budget)
    return replace(found, notes=())


def _recurrent_among(modules: Sequence[str], read_layers: Callable[[str], object]) -> Sequence[str]:
    """Return the modules that have recurrent layers. If none has, return all, so that reading them says why."""
    recurrent = []
    for module in modules:
        with suppress(InputError):
            read_layers(module)
            recurrent.append(module)
    return recurrent or modules


def _only(weights: LoadedWeights, modules: Sequence[str]) -> LoadedWeights:
    return replace(weights, options={**weights.options, "modules": modules})


def _moved(layer: Layer, printed: float, seed: int) -> Layer:
    """Return the layer with each weight moved within its last printed digit."""
    random = np.random.default_rng(seed)
    weights = {name: tensor for name in WEIGHT_NAMES if (tensor := getattr(layer, name)) is not None}
    return replace(layer, **{name: w + random.uniform(-printed, printed, w.shape) for name, w in weights.items()})


def _matrices(layer: Layer) -> tuple[Array, Array]:
    """Return W and R as an ONNX node has them."""
    ordered = layer.reordered()
    return ordered.W, ordered.R


def _call(label: str, layer: Layer, clip: float | None = None) -> LayerCall:
    """Return a call of the layer on made-up inputs and states.

    Inputs small enough to keep the gates from saturating, but for one row that reaches the clip of either side.
    """
    random = np.random.default_rng(0)
    size = 1 / max(1.0, float(np.linalg.norm(layer.W, axis=2).mean()))
    h, c = random.uniform(-0.8, 0.8, (2, layer.directions, 4, layer.hidden_size))
    X = random.uniform(-1.5, 1.5, (6, 4, layer.input_size)) * size
    if reach := layer.clip or clip:
        X[:, -1] *= 2 * min(reach, 20) / max(float((X[:, -1] @ layer.W[0].T).std()), 1e-3)
    return LayerCall(label, layer, Feed(X, None, h, c if layer.cell == "lstm" else None))


def _canonical(layer: Layer) -> Tensors:
    """The two biases count only through their sum, but for the one inside a GRU's reset product."""
    layer, H = layer.reordered(), layer.hidden_size
    B: Array = np.zeros((layer.directions, 2 * layer.W.shape[1])) if layer.B is None else layer.B
    outer, inner = np.split(B.copy(), 2, axis=1)
    merged = slice(0, 2 * H if layer.cell == "gru" and layer.reset_after else None)
    outer[:, merged] += inner[:, merged]
    inner[:, merged] = 0
    return {"W": layer.W, "R": layer.R, "B": np.hstack([outer, inner])}


def _first_difference(call: LayerCall, source: Layer, precision: Precision, printed: float) -> Divergence | None:
    actual, wanted = _canonical(call.layer), _canonical(source)
    gates, H = ONNX_GATES[call.layer.cell], call.layer.hidden_size
    for name, tensor in wanted.items():
        # A bias may be the sum of two.
        size = tensor if name != "B" else np.asarray(2 * magnitude(tensor if source.B is None else source.B))
        wrong = np.argwhere(errors(actual[name], tensor) > rounding_of(size, precision) + printed)
        if len(wrong):
            blocks = dict.fromkeys(gates[row // H % len(gates)] for row in wrong[:, 1])
            what = f"{len(wrong)} of {tensor.size} values differ from the source's, in block {', '.join(blocks)}"
            return Divergence(name, what, call.node, index=tuple(wrong[0].tolist()))
    return None
