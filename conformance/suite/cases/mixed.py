"""The `mixed` family: a recurrence whose state crosses between the host and the device at every step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.errors import InputError
from conformance.execution.sessions import Sessions
from conformance.exporters.base import ModelSource
from conformance.exporters.case_models import ModuleSource
from conformance.networks.network import Signature
from conformance.reference.layer import Array, Tensors
from conformance.suite.cases.autograd import (
    DIFFERENCES,
    AutogradCase,
    by_differences,
    gradients_in,
    read_gradients,
)
from conformance.suite.cases.base import Golden, Mismatch, SecondOpinion, Traits

if TYPE_CHECKING:
    import torch

TRAJECTORY = "trajectory"
STEP_SIZE, DECAY = 0.25, 0.5
_WIDTHS = (2, 16, 16, 1)


@dataclass(frozen=True, kw_only=True)
class MixedCase(AutogradCase):
    """A recurrence in which a tanh network on the device sees the state and one scalar from the host.

    `ode` solves y' = network(y, t) - y / 2 by Runge-Kutta on the host. `join` keeps y on the device, and sets it to
    y / 2 + network(y, u) for a host input u.
    """

    family: ClassVar[str] = "mixed"

    model: Literal["ode", "join"] = "ode"
    steps: int = 10
    batch: int = 4

    def __post_init__(self) -> None:
        if not (1 <= self.steps <= 1000 and 1 <= self.batch <= 1000) or self.dtype != "float32":
            raise InputError('family = "mixed" needs float32, and steps and batch between 1 and 1000')

    def words(self) -> Iterator[str]:
        yield from (self.family, self.model)
        yield "".join(f"{c}{getattr(self, k)}" for k, c in (("steps", "t"), ("batch", "n")) if k in self.definition)

    def draw(self, random: np.random.RandomState) -> Tensors:
        given = {}
        for depth, (width, height) in enumerate(pairwise(_WIDTHS)):
            given[f"network.{2 * depth}.weight"] = random.uniform(-1, 1, (height, width)) * 1.5 / np.sqrt(width)
            given[f"network.{2 * depth}.bias"] = random.uniform(-0.5, 0.5, height)
        scalars = np.arange(self.steps) * STEP_SIZE if self.model == "ode" else random.uniform(-1, 1, self.steps)
        upstream = random.uniform(-1, 1, (self.steps, self.batch, 1))
        return given | {"start": random.uniform(-1, 1, (self.batch, 1)), "scalars": scalars, "upstream": upstream}

    def _module(self, given: Tensors, dtype: str) -> "torch.nn.Module":
        from conformance.networks.pytorch.mixed import HostJoin, NeuralOde

        return NeuralOde(given, dtype, DECAY, STEP_SIZE) if self.model == "ode" else HostJoin(given, dtype, DECAY)

    def _solve(self, given: Tensors, dtype: str, device: Any, faults: list[Divergence]) -> tuple[Tensors, int]:
        """Return the outputs, and how many single numbers were read from the device's tensors."""
        import torch

        from conformance.networks.pytorch.mixed import ScalarReads
        from conformance.networks.pytorch.recurrent import to_numpy, to_torch

        module = self._module(given, dtype).to(device)
        start, scalars, upstream = (to_torch(given[name].astype(dtype)) for name in ("start", "scalars", "upstream"))
        leaves = {"start": start.requires_grad_(), "scalars": scalars.requires_grad_()} | dict(
            module.named_parameters()
        )
        with ScalarReads(torch.device(device)) as reads:
            states = [start]
            for scalar in scalars[:, None]:
                states += module(states[-1], scalar)
            trajectory = torch.stack(states[1:]).cpu()
            torch.autograd.backward(trajectory, upstream)
        return {TRAJECTORY: to_numpy(trajectory)} | read_gradients(leaves, faults), reads.count

    def compute(self, given: Tensors, dtype: str, device: Any, faults: list[Divergence]) -> Tensors:
        return self._solve(given, dtype, device, faults)[0]

    def _reference(self, given: Tensors) -> Array:
        def network(y: Array, scalar: float) -> Array:
            x = np.hstack([y, np.full_like(y, scalar)])
            for at in (0, 2, 4):
                x = (np.tanh(x) if at else x) @ given[f"network.{at}.weight"].T + given[f"network.{at}.bias"]
            return x

        states = [given["start"].astype(float)]
        for scalar in given["scalars"].astype(float):
            y, slopes = states[-1], [0 * states[-1]]
            for share in (0, 0.5, 0.5, 1):
                point = y + share * STEP_SIZE * slopes[-1]
                slopes.append(network(point, scalar + share * STEP_SIZE) - DECAY * point)
            solved = y + STEP_SIZE * np.average(slopes[1:], axis=0, weights=[1, 2, 2, 1])
            states.append(solved if self.model == "ode" else DECAY * y + network(y, scalar))
        return np.stack(states[1:])

    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        def loss(point: Tensors) -> float:
            return float(np.vdot(self._reference(point), point["upstream"]))

        gradients = by_differences(loss, golden.given, gradients_in(golden.expected))
        yield "NumPy and its finite differences", {TRAJECTORY: self._reference(golden.given)} | gradients, DIFFERENCES

    @cached_property
    def traits(self) -> Traits:
        return self.traits_with({None: True, "torchscript": True, "dynamo": self.dynamo})

    def models(self, golden: Golden) -> Mapping[str, ModelSource]:
        example = {"state": golden.given["start"], "scalar": golden.given["scalars"][:1]}
        signature = Signature(example, ("next_state",), {}, 18)
        return {"": ModuleSource(lambda: (self._module(golden.given, self.dtype), signature))}

    def compared(self, golden: Golden, export: str | None) -> list[str]:
        return [TRAJECTORY] if export else list(golden.expected)

    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        given, on_device = golden.given, sessions.target.provider != "cpu"
        if sessions.export is None:
            with sessions.torch.settings():
                outputs, reads = self._solve(given, self.dtype, sessions.torch.device, sessions.faults)
            if reads or on_device:
                sessions.notes.append(
                    f"Scalars that torch silently read from the device in mixed-{self.model}: {reads}."
                )
            return outputs
        session, states = sessions.load(), [given["start"]]
        for scalar in given["scalars"]:
            answer = session.run({"state": states[-1], "scalar": np.array([scalar])})
            if "next_state" not in answer or answer["next_state"].shape != states[0].shape:
                sessions.faults.append(Divergence("next_state", "it is missing or misshapen", step=len(states) - 1))
                return {}
            states.append(np.array(answer["next_state"]))
        if on_device and (copies := session.copies()) is not None:
            sessions.notes.append(f"Host-device copies in mixed-{self.model}: {', '.join(copies) or 'none'}.")
        return {TRAJECTORY: np.stack(states[1:])}

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        from conformance.attribution.describing.trajectories import departure

        golden, observed = mismatch.golden, mismatch.observed
        place = departure(observed, golden.expected, {TRAJECTORY: golden.tolerance(TRAJECTORY, mismatch.precision)})
        return mismatch.unexplained(place)
