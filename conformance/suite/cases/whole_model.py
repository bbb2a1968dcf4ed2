"""The `model` family: realistic networks around a recurrent layer, compared layer by layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.errors import InputError
from conformance.execution.sessions import Sessions
from conformance.exporters.base import ModelSource
from conformance.exporters.case_models import ModuleSource
from conformance.networks.network import Signature
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.layer import Tensors
from conformance.reference.tolerance import PRECISIONS, largest_error
from conformance.suite.cases.autograd import (
    DIFFERENCES,
    GRADIENT,
    AutogradCase,
    by_differences,
    gradients_in,
    nudged,
    read_gradients,
)
from conformance.suite.cases.base import Golden, Mismatch, SecondOpinion, Traits
from conformance.suite.cases.forward.space import FORWARD
from conformance.suite.cases.optional import KeySpace, Shrinkable
from conformance.suite.cases.prefixes import prefixed, unprefixed

if TYPE_CHECKING:
    import torch

    from conformance.networks.pytorch.zoo import Staged
# Exposing every layer keeps a runtime from fusing them, so the model is also run with its last output alone.
LAYERS, OUTPUT, STATISTICS = "layers", "output", "statistics/"
_KINDS = {"tagger": "embedding", "crnn": "conv", "enhancer": "conv", "matcher": "embedding-conv"}
_OPSET = 18


@dataclass(frozen=True, kw_only=True)
class ModelCase(AutogradCase, Shrinkable):
    family: ClassVar[str] = "model"

    model: Literal["tagger", "crnn", "enhancer", "matcher"] = "tagger"
    gradients: bool = False  # a training-mode pass and its backward pass in torch, in place of evaluation

    def __post_init__(self) -> None:
        if self.dtype != "float32":
            raise InputError("the model family needs float32")

    def words(self) -> Iterator[str]:
        yield from (self.model, _KINDS[self.model])
        if self.gradients:
            yield "gradient"

    def draw(self, random: np.random.RandomState) -> Tensors:
        from conformance.networks.pytorch.zoo import draw

        return draw(self.model, random)

    def _build(self, given: Tensors, dtype: str) -> "Staged":
        from conformance.networks.pytorch.zoo import load

        return load(self.model, given, dtype)

    def compute(
        self, given: Tensors, dtype: str, device: Any, faults: list[Divergence], noise: Arithmetic = EXACT
    ) -> Tensors:
        import torch

        from conformance.networks.pytorch.recurrent import to_numpy, to_torch

        model = self._build(given, dtype).to(device).train(self.gradients)
        x = to_torch(given["x"].astype(dtype) if given["x"].dtype.kind == "f" else given["x"]).to(device)
        leaves: dict[str, torch.Tensor] = dict(model.stages.named_parameters())
        if x.is_floating_point():
            leaves["x"] = x.requires_grad_()
        outputs = {}
        with torch.set_grad_enabled(self.gradients):
            for name, stage in model.stages.items():
                if isinstance(stage, torch.nn.Dropout) and self.gradients:
                    stage.eval()  # its draws differ between devices
                x = stage(x)
                if noise is not EXACT:
                    x = x + to_torch(noise.activation(to_numpy(x)) - to_numpy(x))
                outputs[f"{LAYERS}/{name}"] = to_numpy(x)
        buffers = {name: to_numpy(t) for name, t in model.stages.named_buffers() if t.is_floating_point()}
        outputs |= {OUTPUT: to_numpy(x)} | prefixed(STATISTICS, buffers)
        if self.gradients:
            torch.autograd.backward(x, to_torch(given["upstream"]).to(x))
            outputs |= read_gradients(leaves, faults)
        return outputs

    def expect(self, given: Tensors, arithmetic: Arithmetic = EXACT) -> Tensors:
        return self.compute(nudged(given, arithmetic), "float64", "cpu", [], arithmetic)

    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        given, expected = golden.given, golden.expected
        statistics = self._statistics(golden)
        if self.gradients:

            def loss(point: Tensors) -> float:
                return float(np.vdot(self.expect(point)[OUTPUT], given["upstream"]))

            yield "finite differences", statistics | by_differences(loss, given, gradients_in(expected)), DIFFERENCES
            return
        from conformance.exporters.torch_export import TorchScriptExporter
        from conformance.graphs.interpreting.interpreter import run_as_written

        module, signature = self._module(golden, LAYERS)
        results = run_as_written(TorchScriptExporter().export_module(module, signature), signature.example)
        layers = prefixed(f"{LAYERS}/", dict(zip(signature.outputs, results.values(), strict=True)))
        yield "the exported graph", statistics | layers, PRECISIONS["float32"]

    def _statistics(self, golden: Golden) -> Tensors:
        """Return batch norm's statistics.

        They move a tenth of the way to the batch's in training, and not at all in evaluation.
        """
        layers, moved = unprefixed(f"{LAYERS}/", golden.expected), {}
        for name in unprefixed(STATISTICS, golden.expected):
            x = layers[list(layers)[list(layers).index(name.partition(".")[0]) - 1]].swapaxes(0, 1)
            x = x.reshape(len(x), -1)
            batch, before = (
                x.mean(axis=1) if name.endswith("mean") else x.var(axis=1, ddof=1),
                golden.given[name].astype(float),
            )
            moved[STATISTICS + name] = before + 0.1 * self.gradients * (batch - before)
        return moved

    @cached_property
    def traits(self) -> Traits:
        exports = {None: True, "torchscript": not self.gradients, "dynamo": self.dynamo and not self.gradients}
        # A gradient jumps at the kink of a relu or a max.
        return self.traits_with(exports, model_count=2, has_jumps=self.gradients)

    @property
    def space(self) -> KeySpace:
        return FORWARD

    def models(self, golden: Golden) -> Mapping[str, ModelSource]:
        return {part: ModuleSource(partial(self._module, golden, part)) for part in ("", LAYERS)}

    def _module(self, golden: Golden, part: str) -> tuple["torch.nn.Module", Signature]:
        model = self._build(golden.given, self.dtype)
        model.shows_layers = part == LAYERS
        return model, Signature({"x": golden.given["x"]}, tuple(model.stages) if part else (OUTPUT,), {}, _OPSET)

    def compared(self, golden: Golden, export: str | None) -> list[str]:
        return [name for name in golden.expected if not (export and name.startswith(STATISTICS))]

    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        inputs = {"x": golden.given["x"]}
        if sessions.export:
            return prefixed(f"{LAYERS}/", sessions.load(LAYERS).run(inputs)) | sessions.load().run(inputs)
        return super().calls(golden, sessions)

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        golden, observed, wrong = mismatch.golden, mismatch.observed, mismatch.wrong
        layers = list(unprefixed(f"{LAYERS}/", observed))
        first = wrong[0]
        if first.startswith(GRADIENT):  # the backward pass meets the last layer first
            first = max(wrong, key=lambda name: ["x", *layers].index(name.removeprefix(GRADIENT).partition(".")[0]))
        layer = first.rpartition("/")[2].partition(".")[0]
        place = mismatch.locate([first])
        if place and layer in layers:
            place = replace(place, node=layer)
        error, tolerance = (
            largest_error(observed[first], golden.expected[first]),
            golden.tolerance(first, mismatch.precision),
        )
        plain = decide(Evidence(place=place, error=error, tolerance=tolerance))
        if first == OUTPUT:
            return plain.noting("Every layer is right when it is an output, so suspect an optimisation across layers.")
        if first.startswith(STATISTICS):
            return plain.noting("Batch norm's statistics have to move in training mode, and only there.")
        if first == f"{LAYERS}/{layer}" and layer in ("rnn", "gru", "lstm"):
            before = observed[f"{LAYERS}/{layers[layers.index(layer) - 1]}"]
            return replace(self._attribute(mismatch, layer, before, observed[first]), first_divergence=place)
        return plain

    def _attribute(self, mismatch: Mismatch, cell: Any, x: np.ndarray, y: np.ndarray) -> Diagnosis:
        """Diagnose the recurrent layer alone, on the input that it really had. `x` and `y` are batch first."""
        from conformance.attribution.problem import Problem
        from conformance.networks.pytorch.parameter_names import layer_from
        from conformance.reference.layer import Feed
        from conformance.reference.program import LayerCall
        from conformance.suite.cases.layer_diagnosis import diagnose_problem

        layer = layer_from(cell, {name.removeprefix(f"{cell}.core."): t for name, t in mismatch.golden.given.items()})
        if y.shape == (*x.shape[:2], layer.directions * layer.output_size):
            y = y.reshape(*x.shape[:2], layer.directions, -1).transpose(1, 2, 0, 3)
        call = LayerCall(cell, layer, Feed(x.swapaxes(0, 1)))
        return diagnose_problem(Problem.of_call(call, {"Y": y}, mismatch.precision))
