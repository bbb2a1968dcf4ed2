"""The `training` family: SGD on a stateful layer with a sigmoid head, its state carried and never reset."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.errors import InputError
from conformance.execution.sessions import Sessions
from conformance.exporters.base import ModelSource
from conformance.exporters.case_models import ModuleSource
from conformance.networks.network import Signature, numpy_dtype
from conformance.networks.pytorch.parameter_names import parameters_of, with_parameters
from conformance.reference.layer import Array, Feed, Tensors
from conformance.reference.program import Run, evaluate, stack
from conformance.suite.cases.autograd import DIFFERENCES, AutogradCase, by_differences
from conformance.suite.cases.base import Golden, Mismatch, SecondOpinion, Traits
from conformance.suite.cases.prefixes import prefixed, unprefixed
from conformance.suite.cases.recurrent import RecurrentCase

if TYPE_CHECKING:
    import torch

PREDICTION = "prediction"  # by the trained weights, from a zero state
_SIZES = {"steps", "batch", "input_size", "hidden_size"}
_SETTABLE = _SIZES | {"family", "cell", "bias", "scale", "seed", "updates", "rate"}


@dataclass(frozen=True, kw_only=True)
class TrainingCase(RecurrentCase, AutogradCase):
    family: ClassVar[str] = "training"

    steps: int = 20
    batch: int = 100
    input_size: int = 32
    hidden_size: int = 64
    updates: int = 50
    rate: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        if fixed := sorted(self.definition.keys() - _SETTABLE):
            raise InputError(f"{fixed[0]} cannot be set in the training family")
        if not (1 <= self.updates <= 1000 and self.steps and self.rate > 0):
            raise InputError("training needs 1 to 1000 updates, at least one step, and a positive rate")

    def words(self) -> Iterator[str]:
        yield from (self.family, *list(super().words())[:-1])
        yield from (f"{k}{getattr(self, k):g}" for k in ("updates", "rate") if k in self.definition)

    @property
    def checkpoints(self) -> list[int]:
        """The updates after which every parameter is compared. The loss and each parameter's norm always are."""
        return sorted({(self.updates + 1) // 2, self.updates})

    def draw(self, random: np.random.RandomState) -> Tensors:
        X = random.uniform(-1.5, 1.5, (self.steps, self.batch, self.input_size))
        head = {"head.weight": random.uniform(-0.5, 0.5, (1, self.hidden_size)), "head.bias": random.uniform(-1, 1, 1)}
        return self.draw_weights(random) | head | {"X": X, "target": (X[-1, :, :1] > 0.5).astype(float)}

    def _start(self, given: Tensors) -> Tensors:
        return parameters_of(self.read_layers(given)) | {name: given[name] for name in ("head.weight", "head.bias")}

    def _trained(self, golden: Golden) -> Tensors:
        final = unprefixed(f"update {self.updates}/", golden.expected)
        return {name: tensor.astype(numpy_dtype(self.dtype)) for name, tensor in final.items()}

    def _classifier(self, given: Tensors, parameters: Tensors, dtype: str) -> "torch.nn.Module":
        from conformance.networks.pytorch.classifier import Classifier

        return Classifier(with_parameters(self.read_layers(given), parameters), parameters, dtype)

    def _train(self, given: Tensors, dtype: str, device: Any, history: list[Tensors] | None = None) -> Tensors:
        from conformance.networks.pytorch.classifier import predict, train

        model = self._classifier(given, self._start(given), dtype).to(device)
        losses, norms = [], []
        saved: Tensors = {}
        for number, (loss, parameters) in enumerate(
            train(model, given["X"], given["target"], self.rate, self.updates), 1
        ):
            losses.append(loss)
            norms.append([np.linalg.norm(tensor.astype(float)) for tensor in parameters.values()])
            if number in self.checkpoints:
                saved |= prefixed(f"update {number}/", parameters)
            if history is not None:
                history.append(parameters)
        series = {"loss": np.array(losses), "norms": np.array(norms, dtype)}
        return series | saved | {PREDICTION: predict(model, given["X"])}

    def compute(self, given: Tensors, dtype: str, device: Any, faults: list[Divergence]) -> Tensors:
        return self._train(given, dtype, device)

    def _prediction(self, given: Tensors, parameters: Tensors, states: tuple[Array, ...] = ()) -> Run:
        outputs = yield from stack(
            with_parameters(self.read_layers(given), parameters), Feed(given["X"], None, *states)
        )
        logits = outputs["Y_h"][-1] @ parameters["head.weight"].T + parameters["head.bias"]
        return outputs | {PREDICTION: 1 / (1 + np.exp(-logits))}

    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        """Recompute every loss by the reference, and each checkpoint's update by finite differences of it."""
        given, history = golden.given, [self._start(golden.given)]
        self._train(given, "float64", "cpu", history)
        states: tuple[Array, ...] = ()

        def forward(parameters: Tensors) -> Tensors:
            return evaluate(lambda: self._prediction(given, parameters, states))

        def loss(parameters: Tensors) -> float:
            return float(np.mean((forward(parameters)[PREDICTION] - given["target"]) ** 2))

        losses, confirmed = [], {}
        for number, (before, after) in enumerate(pairwise(history), 1):
            if number in self.checkpoints:
                slopes = by_differences(
                    loss, before, {name: (before[name] - after[name]) / self.rate for name in after}
                )
                for name, slope in zip(after, slopes.values(), strict=True):
                    confirmed[f"update {number}/{name}"] = before[name] - self.rate * slope
            losses.append(loss(before))
            states = tuple(tensor for name, tensor in forward(before).items() if name in ("Y_h", "Y_c"))
        states = ()
        confirmed |= {"loss": np.array(losses), PREDICTION: forward(history[-1])[PREDICTION]}
        yield "the reference and its finite differences", confirmed, DIFFERENCES

    @cached_property
    def traits(self) -> Traits:
        return self.traits_with({None: True, "torchscript": True})

    def cost(self, export: str | None) -> float:
        return 0.03 if export else 0.01 * self.updates

    def models(self, golden: Golden) -> Mapping[str, ModelSource]:
        signature = Signature({"X": golden.given["X"]}, (PREDICTION,), {}, self.opset)
        return {
            "": ModuleSource(lambda: (self._classifier(golden.given, self._trained(golden), self.dtype), signature))
        }

    def compared(self, golden: Golden, export: str | None) -> list[str]:
        return [PREDICTION] if export else list(golden.expected)

    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        if sessions.export:
            return sessions.load().run({"X": golden.given["X"]})
        return super().calls(golden, sessions)

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        from conformance.attribution.describing.trajectories import departure
        from conformance.suite.cases.layer_diagnosis import diagnose_program

        golden, observed = mismatch.golden, mismatch.observed
        if mismatch.export:
            trained = self._trained(golden)
            return diagnose_program(lambda: self._prediction(golden.given, trained), mismatch, share=1 / 4)
        series = {
            name: golden.tolerance(name, mismatch.precision) for name in mismatch.wrong if name in ("loss", "norms")
        }
        place = departure(observed, golden.expected, series)
        if place and place.output == "norms" and place.index:
            place = replace(
                place,
                output=f"the norm of {list(unprefixed(f'update {self.updates}/', observed))[place.index[1]]}",
                index=(),
            )
        found = mismatch.unexplained(place)
        return found.noting("Steps count training updates from 0.") if place else found
