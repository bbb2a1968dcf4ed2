"""What the runtimes share that read no ONNX, and are given each model through a converter."""

import re
import subprocess
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import onnx

from conformance.errors import RefusedError
from conformance.reference.layer import Tensors
from conformance.runtimes.base import ConverterAlone, Runtime, RuntimeFailedError, Session, Target, refusals
from conformance.runtimes.extras.sizes import SessionForEachSize

SOURCE = "model.onnx"
_REMEMBERED, _SMALL_BYTES = 256, 2**18  # conversions of small models are kept: a search loads them again and again
_KILLED = -9
Files = Mapping[str, bytes]


class ConvertingRuntime(Runtime):
    """Converts each model, and opens the files that result. Every error begins with whose it is."""

    converter: str
    always_fixes_shapes = False
    reads_final_file = True  # in `open_without_runtime`

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.require_cpu()
        self._remembered = lru_cache(_REMEMBERED)(self._convert)

    @abstractmethod
    def convert(self, model: onnx.ModelProto, folder: Path) -> Files:
        """Convert the model, which lies in the folder as `SOURCE`, and return the files that matter."""

    @abstractmethod
    def open(self, model: onnx.ModelProto, files: Files) -> Session:
        """Return a session of the runtime."""

    @abstractmethod
    def open_without_runtime(self, model: onnx.ModelProto, files: Files) -> Session:
        """Return a session that computes what the converter wrote, and shares no code with the runtime."""

    def load(self, model: onnx.ModelProto, without_runtime: bool = False) -> Session:
        def opened(sized: onnx.ModelProto) -> Session:
            content = sized.SerializeToString()
            files = self._remembered(content) if len(content) < _SMALL_BYTES else self._convert(content)
            return self.open_without_runtime(sized, files) if without_runtime else self.open(sized, files)

        if self.always_fixes_shapes or self.target.fixed_shapes:
            return SessionForEachSize(model, opened)
        return opened(model)

    def converter_alone(self) -> ConverterAlone:
        return ConverterAlone(self.converter, _WithoutRuntime(self), self.reads_final_file)

    def _convert(self, model: bytes) -> Files:
        with tempfile.TemporaryDirectory() as folder, errors_of(self.converter):
            Path(folder, SOURCE).write_bytes(model)
            return self.convert(onnx.load_from_string(model), Path(folder))


class _WithoutRuntime(Runtime):
    def __init__(self, runtime: ConvertingRuntime) -> None:
        super().__init__(runtime.target)
        self._runtime = runtime

    def describe(self) -> dict[str, str]:
        return self._runtime.describe()

    def load(self, model: onnx.ModelProto) -> Session:
        return self._runtime.load(model, without_runtime=True)


@contextmanager
def errors_of(party: str) -> Iterator[None]:
    """Begin each refusal or failure in this block with the name of the program that it comes from."""
    try:
        with refusals():
            yield
    except (RefusedError, RuntimeFailedError) as error:
        raise type(error)(f"{party}: {error}") from None


def output_of(words: list[str], folder: Path, environment: Mapping[str, str] | None = None) -> tuple[int, str]:
    """Run a converter in a folder, and return its exit status and all that it printed."""
    done = subprocess.run(
        words, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return done.returncode, done.stdout.decode(errors="replace")


def failure(status: int, printed: str) -> Exception:
    """Return what to raise for a converter that wrote no model: a refusal, even if it crashed, as pnnx often does."""
    lines = [line for line in re.sub(r"\x1b\[[\d;]*m", "", printed).splitlines() if line.strip()]
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b|ERROR|\s*what\(\)", line)]
    reason = (errors or lines or ["it gave no reason"])[-1].strip()
    if status == _KILLED:
        return RuntimeFailedError("it was killed, perhaps for want of memory")
    if status < 0 and not errors:
        reason = f"it crashes on this model, with signal {-status}"
    return RefusedError(reason)


def input_names(model: onnx.ModelProto) -> list[str]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in constants]


def in_declared_types(model: onnx.ModelProto, outputs: Tensors) -> Tensors:
    """Return the outputs in the types that the model declares. Converters narrow them, mostly to 32 bits."""
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.output}
    return {
        name: tensor.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name]), copy=False)
        for name, tensor in outputs.items()
    }
