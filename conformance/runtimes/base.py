"""What an adapter provides: named arrays in, named arrays out, and where the work ran."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from conformance.errors import ConformanceError, RefusedError, UnavailableError

if TYPE_CHECKING:
    import onnx

    from conformance.reference.layer import Tensors

NEW_JOB = b"\0new job\0"  # marks a worker's output, so that a crash is not told with earlier warnings


@dataclass(frozen=True)
class Target:
    """A runtime, set up in one way."""

    runtime: str
    provider: str = "cpu"
    tf32: bool = False
    cudnn: bool = True  # for torch
    device: int = 0
    options: tuple[tuple[str, str], ...] = ()  # for an onnxruntime provider
    optimization: str | None = None  # onnxruntime's graph optimisation level


class DeviceFaultError(ConformanceError):
    """The device failed in a way that spoils all later work in this process."""


class Session(ABC):
    @abstractmethod
    def run(self, inputs: "Tensors") -> "Tensors":
        """Raises `RefusedError` with the runtime's own message."""

    def elsewhere(self) -> list[str] | None:
        """The recurrent operations that ran off the target's provider, or None if the runtime cannot tell."""
        return []

    def copies(self) -> list[str] | None:
        """The copies between host and device that the runtime inserted, or None if it cannot tell."""
        return None


class Runtime(ABC):
    """The constructor raises `UnavailableError` if this machine cannot run the target."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """The `version`, and every setting that bears on precision."""

    @abstractmethod
    def load(self, model: "onnx.ModelProto") -> Session:
        """Raises `RefusedError` with the runtime's own message."""

    def require_cpu(self) -> None:
        if self.target.provider != "cpu":
            raise UnavailableError(
                f"{self.target.runtime} has no {self.target.provider} provider here; use --provider cpu"
            )


_STICKY = ("illegal memory access", "illegal instruction", "device-side assert", "launch failure", "misaligned address")


@contextmanager
def refusals() -> Iterator[None]:
    """Around a call into a runtime, which may raise anything."""
    try:
        yield
    except ConformanceError:
        raise
    except Exception as error:
        message = " ".join(str(error).split())[:600] or type(error).__name__
        raise (DeviceFaultError if any(sign in message for sign in _STICKY) else RefusedError)(message) from error
