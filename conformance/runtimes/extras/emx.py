"""emx-onnx-cgen, which compiles a model to C. It has an ONNX backend of its own."""

import os
import shutil
from importlib import metadata

import onnx
from emx_onnx_cgen.onnx_backend import EmxOnnxCgenBackend

from conformance.errors import UnavailableError
from conformance.runtimes.backend import StandardBackend
from conformance.runtimes.base import Session, Target
from conformance.runtimes.extras.sizes import SessionForEachSize


class Emx(StandardBackend):
    def __init__(self, target: Target) -> None:
        super().__init__(target, EmxOnnxCgenBackend)
        if not os.environ.get("CC") and not any(map(shutil.which, ("cc", "gcc", "clang"))):
            raise UnavailableError("emx needs a C compiler: install cc, gcc or clang, or name one in CC")

    def describe(self) -> dict[str, str]:
        return {"version": metadata.version("emx-onnx-cgen")}

    def load(self, model: onnx.ModelProto) -> Session:
        return SessionForEachSize(model, super().load)  # the backend's test harness makes every free axis 10 long
