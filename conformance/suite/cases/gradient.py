"""The `gradient` family: torch's backward pass, for the input, the initial state and every parameter."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from conformance.attribution.decide import decide
from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.errors import InputError
from conformance.exporters.case_models import NetworkSource
from conformance.networks.pytorch.parameter_names import GATES, parameters_of, with_parameters
from conformance.reference.layer import Tensors
from conformance.reference.program import Program, Run, run_stack, stack
from conformance.suite.cases.autograd import (
    DIFFERENCES,
    GRADIENT,
    AutogradCase,
    by_differences,
    gradients_in,
    read_gradients,
)
from conformance.suite.cases.base import Golden, Mismatch, SecondOpinion, Traits
from conformance.suite.cases.prefixes import unprefixed
from conformance.suite.cases.recurrent import RecurrentCase

_UPSTREAM = "upstream/"  # the loss is the sum of each output times this
_FROZEN = "weight_hh_l0"


@dataclass(frozen=True, kw_only=True)
class GradientCase(RecurrentCase, AutogradCase):
    family: ClassVar[str] = "gradient"

    frozen: bool = False  # whether the first recurrent weight is kept from training

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.fits_torch:
            raise InputError("gradients need a layer that torch has")

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        if keys.get("fed") or keys.get("shapes") == "dynamic":
            return "gradients are not exported, so fed and shapes cannot be set"
        return super().conflict(keys)

    def words(self) -> Iterator[str]:
        *words, opset = super().words()
        yield from (self.family, *words)
        if self.frozen:
            yield "frozen"
        if self.opset != self.defaults()["opset"]:
            yield opset

    def draw(self, random: np.random.RandomState) -> Tensors:
        given = self.draw_weights(random) | self.draw_feed(random, self.steps, self.batch)
        network = self.network(given)
        shapes = {name: [int(size) for size in network.shape(name)] for name in network.outputs}
        return given | {_UPSTREAM + name: random.uniform(-1, 1, shape) for name, shape in shapes.items()}

    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        network = self.network(golden.given)

        def outputs(point: Tensors) -> Tensors:
            results = network.in_layout(run_stack(with_parameters(network.layers, point), self.read_feed(point)))
            return {name: results[name] for name in network.outputs}

        def loss(point: Tensors) -> float:
            return float(sum(np.vdot(t, point[_UPSTREAM + name]) for name, t in outputs(point).items()))

        point = golden.given | parameters_of(network.layers)
        confirmed = outputs(point) | by_differences(loss, point, gradients_in(golden.expected))
        yield "finite differences of the reference", confirmed, DIFFERENCES

    @cached_property
    def traits(self) -> Traits:
        return self.traits_with({None: True})

    def compute(self, given: Tensors, dtype: str, device: Any, faults: list[Divergence]) -> Tensors:
        import torch

        from conformance.networks.pytorch.recurrent import to_numpy, to_torch

        module, signature = NetworkSource(replace(self.network(given), dtype=dtype)).module()
        module.to(device).train()  # cuDNN has a backward pass only in training mode
        inputs = {name: to_torch(tensor).to(device) for name, tensor in signature.example.items()}
        leaves = {name: t.requires_grad_() for name, t in inputs.items() if t.is_floating_point()}
        leaves |= {name.removeprefix("core."): parameter for name, parameter in module.named_parameters()}
        leaves[_FROZEN].requires_grad_(not self.frozen)
        outputs = dict(zip(signature.outputs, module(*inputs.values()), strict=True))
        upstream = [to_torch(given[_UPSTREAM + name]).to(tensor) for name, tensor in outputs.items()]
        torch.autograd.backward(list(outputs.values()), upstream)
        return {name: to_numpy(tensor) for name, tensor in outputs.items()} | read_gradients(leaves, faults)

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        from conformance.attribution.gradients import explain_gradients
        from conformance.suite.cases.layer_diagnosis import diagnose_problem, problem_of

        golden, observed, wrong = mismatch.golden, mismatch.observed, mismatch.wrong
        if set(wrong) & set(self.output_names):
            problem = problem_of(
                self.network(golden.given), self.read_feed(golden.given), unprefixed("", observed), mismatch.precision
            )
            found = diagnose_problem(problem)
            return found.noting("The forward pass is already wrong, so the gradients were not examined.")
        return decide(explain_gradients(self.backward_program(golden), observed, mismatch.expected, mismatch.precision))

    def backward_program(self, golden: Golden) -> Program:
        """Return a program that gives the golden's gradients. Its calls only tell the search of the layers."""
        network = self.network(golden.given)
        layers = [layer.reordered(GATES[self.kind]) for layer in network.layers]

        def run() -> Run:
            yield from stack(layers, network.example)
            return {GRADIENT + name: tensor for name, tensor in gradients_in(golden.expected).items()}

        return run
