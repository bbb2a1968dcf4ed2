"""What the families share whose goldens come from torch in float64."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from conformance.attribution.verdicts import Divergence
from conformance.causes.program.gradients import GRADIENT as GRADIENT
from conformance.execution.sessions import Sessions
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.layer import Tensors
from conformance.reference.program import Run
from conformance.reference.tolerance import Precision
from conformance.suite.cases.base import Golden
from conformance.suite.cases.seeded import SeededCase

if TYPE_CHECKING:
    import torch

DIFFERENCES = Precision("finite differences", 28, 256, 1e-5)
_STEP = 1e-7  # small enough not to cross the kink of a relu or a max


class AutogradCase(SeededCase):
    """A case that torch computes by itself: in float64 for the golden, and on the target's device as the subject."""

    @abstractmethod
    def compute(self, given: Tensors, dtype: str, device: Any, faults: list[Divergence]) -> Tensors:
        """Return the outputs, and add to `faults` what goes wrong that no number shows."""

    def program(self, given: Tensors) -> Run:
        """Return torch's outputs. The reference has no backward pass, so it is asked for no layer."""
        yield from ()
        return self.expect(given)

    def expect(self, given: Tensors, arithmetic: Arithmetic = EXACT) -> Tensors:
        return self.compute(nudged(given, arithmetic), "float64", "cpu", [])

    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        with sessions.torch.settings():
            return self.compute(golden.given, self.dtype, sessions.torch.device, sessions.faults)


def nudged(given: Tensors, arithmetic: Arithmetic) -> Tensors:
    """Return the numbers jittered as they go in, since autograd's roundings cannot be jittered one by one."""
    return {n: arithmetic.activation(t.astype(float)) if t.dtype.kind == "f" else t for n, t in given.items()}


def by_differences(loss: Callable[[Tensors], float], point: Tensors, gradients: Tensors) -> Tensors:
    """Return each gradient, moved by however far it is from a central difference of `loss` in a random direction."""
    random, moved = np.random.RandomState(0), {}
    for name, gradient in gradients.items():
        direction = random.uniform(0.5, 1, gradient.shape) * random.choice([-1, 1], gradient.shape)
        up, down = (loss(point | {name: point[name].astype(float) + side * direction}) for side in (_STEP, -_STEP))
        moved[GRADIENT + name] = gradient + ((up - down) / (2 * _STEP) - np.vdot(gradient, direction))
    return moved


def gradients_in(tensors: Tensors) -> Tensors:
    return {name.removeprefix(GRADIENT): t for name, t in tensors.items() if name.startswith(GRADIENT)}


def read_gradients(leaves: Mapping[str, "torch.Tensor"], faults: list[Divergence]) -> Tensors:
    """Return the gradients. Add to `faults` each that is absent, should be absent, or lies on another device."""
    from conformance.networks.pytorch.recurrent import to_numpy

    found = {}
    for name, leaf in leaves.items():
        if (leaf.grad is None) == leaf.requires_grad:
            problem = "there is no gradient" if leaf.requires_grad else "a frozen parameter has a gradient"
            faults.append(Divergence(GRADIENT + name, problem))
        elif leaf.grad is not None:
            if leaf.grad.device != leaf.device:
                faults.append(Divergence(GRADIENT + name, f"it is on {leaf.grad.device}, its tensor on {leaf.device}"))
            found[GRADIENT + name] = to_numpy(leaf.grad)
    return found
