"""The `shard` family: a batch split over the devices at hand, then gathered."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from conformance.errors import InputError
from conformance.execution.script import ModelCall, Script, taken
from conformance.execution.sessions import Sessions
from conformance.networks.network import FEED_NAMES
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import evaluate
from conformance.runtimes.base import Target
from conformance.runtimes.gpu import gpu_names
from conformance.suite.cases.multi_call import MultiCallCase


@dataclass(frozen=True, kw_only=True)
class ShardCase(MultiCallCase):
    family: ClassVar[str] = "shard"

    shards: int = 2
    batch: int = 30
    shapes: Literal["static", "dynamic"] = "dynamic"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= self.shards <= self.batch:
            raise InputError(f"shards has to be between 2 and the batch size, not {self.shards}")

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        return "shards need dynamic shapes" if keys.get("shapes") == "static" else super().conflict(keys)

    def words(self) -> Iterator[str]:
        _, *words = super().words()
        yield from (f"shard{self.shards}", *words)

    def expect(self, given: Tensors, arithmetic: Arithmetic = EXACT) -> Tensors:
        """Return the outputs of the unsplit run."""
        return evaluate(lambda: self.network(given).run(self.read_feed(given)), arithmetic=arithmetic)

    def devices(self, sessions: Sessions) -> list[Target]:
        target, devices = sessions.target, [sessions.target]
        if target.provider == "cuda" and sessions.capabilities.chooses_device:
            devices = [replace(target, device=number) for number in range(len(gpu_names()))]
            if len(devices) < 2:
                devices = [target, replace(target, provider="cpu", tf32=False, options=())]
        used = sorted({(self._first_device + shard) % len(devices) for shard in range(self.shards)})
        names = (
            f"cuda:{devices[at].device}" if devices[at].provider == "cuda" else devices[at].provider for at in used
        )
        if target.provider != "cpu":
            sessions.notes.append(f"Split batches ran on {' and '.join(names)}.")
        return devices

    @property
    def _first_device(self) -> int:
        """The first shard's device. Splits of 2, 3 and 4 follow each other round the devices, and so reach nine."""
        return sum(range(2, self.shards))

    def script(self, given: Tensors) -> Script:
        network = self.network(given)
        pieces: dict[str, list[Array]] = {name: [] for name in network.outputs}
        for shard, rows in enumerate(np.array_split(np.arange(self.batch), self.shards)):
            inputs = {n: given[n].take(rows, axis=int(n != "sequence_lens")) for n in FEED_NAMES if n in given}
            answer = yield ModelCall(inputs, device=self._first_device + shard)
            for name, gathered in pieces.items():
                sizes = {"T": self.steps, "N": len(rows)}
                gathered.append(
                    taken(answer, name, tuple(int(sizes.get(str(size), size)) for size in network.shape(name)))
                )
        return {name: self.gather(name, gathered) for name, gathered in pieces.items()}

    def gather(self, name: str, pieces: list[Array]) -> Array:
        return np.concatenate(pieces, axis=-2)
