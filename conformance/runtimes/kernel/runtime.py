"""A compiled kernel as a runtime. The interpreter computes whatever a graph has around its recurrent node."""

import _ctypes
import ctypes
import json
import os
import shlex
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np
import onnx

from conformance.errors import InputError, NotExpressibleError, RefusedError
from conformance.files.convention_files import convention_named
from conformance.frameworks.schema import Framework
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.layer import Layer, Tensors
from conformance.reference.program import LayerCall, drive
from conformance.runtimes.base import Runtime, RuntimeFailedError, Session, Target
from conformance.runtimes.kernel import FOLDER, HEADER, VARIABLES
from conformance.runtimes.kernel.calling import BoundLayer
from conformance.runtimes.kernel.layers import kernel_layer

_FUNCTIONS = ("conformance_accepts", "conformance_step")


class CKernel(Runtime):
    """Runs the target that `compiling.compiled` gives. It is given only the cases that `suite.kernels` chooses."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._options = dict(target.options)
        if "library" not in self._options:
            raise InputError(f"to check a kernel in C, use: conformance run --kernel {target.runtime}")
        self._framework = convention_named(self._options["convention"])
        try:
            library = self._fresh_library()
        except OSError as error:
            reason = str(error).rpartition(".so: ")[2]
            raise InputError(
                f"{target.runtime} compiles, but cannot be loaded: {reason}. Give --kernel once for each of its files"
            ) from error
        if missing := [name for name in _FUNCTIONS if not hasattr(library, name)]:
            raise InputError(
                f"{target.runtime} has to include {HEADER} and define {' and '.join(missing)}; see {FOLDER / HEADER}"
            )

    def describe(self) -> dict[str, str]:
        command = shlex.join(json.loads(self._options["command"]))
        variables = {name: os.environ[name] for name in VARIABLES if os.environ.get(name)}
        return {"version": "unknown", "convention": self._framework.name, "compiled": command} | variables

    def load(self, model: onnx.ModelProto) -> Session:
        return _KernelSession(model, self._fresh_library(), self._framework)

    def _fresh_library(self) -> ctypes.CDLL:
        """Load a copy, so that no session sees the static variables of another."""
        original = Path(self._options["library"])
        with tempfile.TemporaryDirectory(dir=original.parent, ignore_cleanup_errors=True) as folder:
            library = ctypes.CDLL(str(shutil.copy(original, folder)))
        if hasattr(_ctypes, "dlclose"):
            weakref.finalize(library, _ctypes.dlclose, library._handle)
        return library


class _KernelSession(Session):
    def __init__(self, model: onnx.ModelProto, library: ctypes.CDLL, framework: Framework) -> None:
        self._graph = Interpreter(model, [value.name for value in model.graph.output], lifts=False)
        self._library, self._framework = library, framework
        self._bound: dict[Layer, BoundLayer] = {}

    def run(self, inputs: Tensors) -> Tensors:
        # New arrays, as the interpreter takes the same array for the same values.
        program = self._graph.program({name: tensor.copy() for name, tensor in inputs.items()})
        return {name: tensor.astype(np.float32) for name, tensor in drive(program(), self._answer).items()}

    def _answer(self, call: LayerCall) -> Tensors:
        _, layer, feed = call
        if layer.direction != "forward" or layer.B is None or feed.lengths is not None or feed.initial_h is None:
            raise RefusedError("a kernel is given only forward layers with a bias and a state, and no lengths")
        try:
            if layer not in self._bound:
                self._bound[layer] = BoundLayer(self._library, *kernel_layer(layer, self._framework))
            if not self._bound[layer].is_accepted:
                raise RefusedError("conformance_accepts declines this layer")
            return self._bound[layer].run(feed.X, feed.initial_h, feed.initial_c)
        except NotExpressibleError as error:
            raise RefusedError(str(error)) from error
        except BufferError as error:
            raise RuntimeFailedError(str(error)) from error
