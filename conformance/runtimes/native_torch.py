"""torch itself, on the CPU or on CUDA with and without cuDNN."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import onnx
import torch

from conformance.errors import InputError, UnavailableError
from conformance.networks.network import Signature
from conformance.networks.pytorch.recurrent import shared_with_torch, to_numpy
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Capabilities, Runtime, Session, Target, refusals
from conformance.runtimes.gpu import missing_gpu


class TorchRuntime(Runtime):
    capabilities = Capabilities(chooses_device=True)  # not threads: the switches for TF32 and cuDNN are global

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if target.provider not in ("cpu", "cuda"):
            raise InputError(f"torch has no provider {target.provider!r}; it has cpu and cuda")
        if target.provider == "cuda" and not torch.cuda.is_available():
            reason = missing_gpu() or (
                f"torch {torch.__version__} cannot use this driver"
                if torch.version.cuda
                else f"torch {torch.__version__} was built without CUDA"
            )
            raise UnavailableError(f"--provider cuda needs an NVIDIA GPU that torch can use: {reason}")
        self.device = torch.device("cuda", target.device) if target.provider == "cuda" else torch.device("cpu")

    def describe(self) -> dict[str, str]:
        facts = {"version": str(torch.__version__)}
        if self.device.type == "cuda":
            cudnn = str(torch.backends.cudnn.version()) if self.target.cudnn else "off"  # type: ignore[no-untyped-call]
            facts |= {"cuda": str(torch.version.cuda), "cudnn": cudnn, "fp32_precision": _precision(self.target)}
        return facts

    def load(self, model: onnx.ModelProto) -> Session:
        raise InputError("torch cannot run an ONNX file; choose another runtime")

    def load_module(self, module: torch.nn.Module, signature: Signature) -> Session:
        with self.settings():
            return _Session(self, module.to(self.device).eval(), signature)

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Set torch up for this target, around any work on it."""
        with switches(self.target), refusals(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield


def _precision(target: Target) -> str:
    return "tf32" if target.tf32 else "ieee"


@contextmanager
def switches(target: Target) -> Iterator[None]:
    """Set torch's switches for TF32 and cuDNN within a block. They are global, and targets share a process."""
    cudnn = torch.backends.cudnn
    owners: list[Any] = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]
    mkldnn: Any = torch.backends.mkldnn
    on_cpu = [mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    before, was_enabled, allowed_tf32 = [owner.fp32_precision for owner in owners + on_cpu], cudnn.enabled, None
    # `cudnn.flags` in a user's module reads this older switch, which raises unless it agrees with the newer ones.
    with suppress(RuntimeError):
        allowed_tf32 = cudnn.allow_tf32
    cudnn.enabled, cudnn.allow_tf32 = target.cudnn, target.tf32
    for owner in owners:
        owner.fp32_precision = _precision(target)
    for owner in on_cpu:
        owner.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.enabled, cudnn.allow_tf32 = was_enabled, allowed_tf32 is not False
        for owner, value in zip(owners + on_cpu, before, strict=True):
            owner.fp32_precision = value


class _Session(Session):
    def __init__(self, runtime: TorchRuntime, module: torch.nn.Module, signature: Signature) -> None:
        self._runtime, self._module, self._signature = runtime, module, signature
        self._strays: dict[str, None] = {}

    def run(self, inputs: Tensors) -> Tensors:
        device = self._runtime.device
        with self._runtime.settings(), torch.no_grad():
            results = self._module(*(shared_with_torch(inputs[name]).to(device) for name in self._signature.example))
            named = dict(zip(self._signature.outputs, results, strict=True))
            self._strays |= {
                f"{name} on {tensor.device}": None for name, tensor in named.items() if tensor.device != device
            }
            return {name: to_numpy(tensor) for name, tensor in named.items()}

    def elsewhere(self) -> list[str]:
        return list(self._strays)
