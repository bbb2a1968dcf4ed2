"""The onnx2tf command. It pins onnx, NumPy and onnxruntime, so it lives in an environment of its own."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from conformance.errors import UnavailableError
from conformance.runtimes.extras.converting import output_of

VARIABLE = "CONFORMANCE_ONNX2TF"
_SERVER = Path(__file__).with_name("onnx2tf_server.py")
_INSTALL = (
    "It needs Python 3.12 and an environment of its own. Install it with: python3.12 -m venv ~/onnx2tf && "
    f"~/onnx2tf/bin/pip install onnx2tf && export {VARIABLE}=~/onnx2tf/bin/onnx2tf"
)


class Onnx2tf:
    def __init__(self) -> None:
        named = os.environ.get(VARIABLE)
        found = shutil.which(named or "onnx2tf")
        if found is None:
            missing = f"{VARIABLE} is {named!r}, which is no command" if named else "it is not on the PATH"
            raise UnavailableError(f"litert needs the converter onnx2tf, but {missing}. {_INSTALL}")
        self._path = Path(found).resolve()
        # Our packages must not reach it, and it looks for onnxsim on the PATH.
        self._environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONHOME")}
        self._environment["PATH"] = os.pathsep.join([str(self._path.parent), *os.get_exec_path()])
        self._python = _interpreter_of(self._path) if hasattr(os, "fork") else None
        self._server: subprocess.Popen[str] | None = None

    def version(self) -> str:
        status, printed = output_of([str(self._path), "--version"], Path.cwd(), self._environment)
        last = (printed.strip().splitlines() or [""])[-1]
        if status:
            raise UnavailableError(f"{self._path} does not start ({last}). {_INSTALL}")
        return last

    def run(self, arguments: list[str], folder: Path) -> tuple[int, str]:
        """Return the command's exit status, and what it printed."""
        if self._python:
            try:
                return self._served(self._python, arguments, folder)
            except (BrokenPipeError, ValueError):  # the server has ended: another release may have other modules
                self._python = None
        return output_of([str(self._path), *arguments], folder, self._environment)

    def _served(self, python: str, arguments: list[str], folder: Path) -> tuple[int, str]:
        if self._server is None:  # it ends with its standard input, and so with this process
            self._server = subprocess.Popen(
                [python, "-P", _SERVER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=self._environment,
                text=True,
            )
        assert self._server.stdout is not None
        print(json.dumps([str(folder), arguments]), file=self._server.stdin, flush=True)
        return int(self._server.stdout.readline()), (folder / "log.txt").read_text(errors="replace")


def _interpreter_of(script: Path) -> str | None:
    """Return the Python that a script's first line names. A wrapper in another language has none."""
    with script.open("rb") as file:
        match = re.match(rb"#!(/\S*/python[\d.]*)\s", file.readline(1024))
    return os.fsdecode(match[1]) if match and Path(os.fsdecode(match[1])).exists() else None
