"""Runs the onnx2tf command again and again, without importing it each time. It is run by onnx2tf's own Python.

Each line of input is a folder and the command's arguments, as JSON. A forked process runs the command there and
prints to log.txt, and its exit status is the reply. Importing takes nine tenths of a small model's conversion.
"""

import gc
import importlib
import json
import os
import sys
import tempfile
import traceback
from contextlib import chdir
from pathlib import Path

_SIMPLIFICATIONS = 3  # onnx2tf starts the onnxsim command so many times, and goes on if that fails


def command(name: str, arguments: list[str]) -> int:
    sys.argv = [name, *arguments]
    try:
        importlib.import_module(name).main()
    except SystemExit as ended:
        return int(bool(ended.code))
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def convert(folder: str, arguments: list[str]) -> int:
    os.chdir(folder)
    with Path("log.txt").open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    source = arguments[arguments.index("-i") + 1]
    for _ in range(_SIMPLIFICATIONS):
        if command("onnxsim", [source, "simpler.onnx"]):
            break
        Path("simpler.onnx").replace(source)
    status = command("onnx2tf", [*arguments, "--not_use_onnxsim"])
    sys.stdout.flush()
    sys.stderr.flush()
    return status


def warm_up() -> None:
    for module in ("onnxsim", "onnx2tf.onnx2tf", "rich.console", "tqdm.auto"):
        importlib.import_module(module)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # it keeps the compiled schema by the value of -o
        importlib.import_module("onnx2tf.tflite_builder.schema_loader").load_schema_module(".")
    gc.freeze()


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warm_up()
    for line in sys.stdin:
        if not (child := os.fork()):
            os._exit(convert(*json.loads(line)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies, flush=True)
