"""What an adapter provides: named arrays in, named arrays out, and where the work ran."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from conformance.errors import RefusedError as RefusedError
from conformance.errors import UnavailableError as UnavailableError
from conformance.runtimes.failures import DeviceFaultError as DeviceFaultError
from conformance.runtimes.failures import RuntimeFailedError as RuntimeFailedError
from conformance.runtimes.failures import refusals as refusals

if TYPE_CHECKING:
    import onnx

    from conformance.reference.layer import Tensors


@dataclass(frozen=True)
class Target:
    """A runtime, set up in one way."""

    runtime: str
    provider: str = "cpu"
    tf32: bool = False
    cudnn: bool = True  # for torch
    device: int = 0
    options: tuple[tuple[str, str], ...] = ()  # for an onnxruntime provider, or for a plug-in
    optimization: str | None = None  # onnxruntime's graph optimisation level
    fixed_shapes: bool = False  # tell the runtime each call's sizes beforehand, where its adapter `fixes_shapes`


@dataclass(frozen=True)
class Capabilities:
    """What a runtime promises. A case that needs a promise is left out where it is not made."""

    thread_safe: bool = False  # several threads may run one session at once
    overrides_initializers: bool = False  # a feed replaces an initializer that is also a graph input
    chooses_device: bool = False  # it honours `Target.device`
    precision: str | None = None  # "tf32", "float16" or "bfloat16", if float32 is computed in that by default


class Session(ABC):
    @abstractmethod
    def run(self, inputs: "Tensors") -> "Tensors":
        """Hand arrays over as they are, both ways: a copy would hide a runtime's faults with memory.

        Raises `RefusedError` with the runtime's own message.
        """

    def elsewhere(self) -> list[str] | None:
        """Return the recurrent operations that ran off the target's provider, or None if the runtime cannot tell."""
        return None

    def copies(self) -> list[str] | None:
        """Return the copies between host and device that the runtime inserted, or None if it cannot tell."""
        return None


@dataclass(frozen=True)
class ConverterAlone:
    """A runtime's converter, followed by something else than that runtime."""

    converter: str
    runtime: "Runtime"
    is_whole: bool  # it computes the very file that the runtime is given, and not an earlier stage of it


class Runtime(ABC):
    """An adapter for one target. The constructor raises `UnavailableError` if this machine cannot run that."""

    capabilities = Capabilities()
    is_live = True  # whether it can be given any model, and not only replay answers

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Return the `version`, and every setting that bears on precision.

        With `built_on`, it inherits that runtime's known deviations: those of `built_on_version`, or else of the
        installed release. A `warning` is shown among the report's notes.
        """

    @abstractmethod
    def load(self, model: "onnx.ModelProto") -> Session:
        """Return a fresh session, or raise `RefusedError` with the runtime's own message."""

    def converter_alone(self) -> ConverterAlone | None:
        """Return what tells this runtime's faults from its converter's, if it has one."""
        return None

    def require_cpu(self) -> None:
        if self.target.provider != "cpu":
            raise UnavailableError(
                f"{self.target.runtime} has no {self.target.provider} provider here; use --provider cpu"
            )
