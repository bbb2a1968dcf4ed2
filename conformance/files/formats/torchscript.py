"""The tensors of a TorchScript archive, under their modules' paths. Its code is never read.

The archive's pickle is followed with an inert record in place of every class and function that it names, so nothing
is imported or called.
"""

import io
import pickle
import pickletools
from typing import Any

import numpy as np

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.sources import FileContents, OpenFile, dtype_named, parsed_as
from conformance.files.trees import Leaf, flatten

_TYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Bool": "bool"}
_TYPES |= {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"}
_PROTOCOL = 2  # the one that TorchScript writes
_SECOND_NAMES = "_flat_weights"  # a scripted RNN lists its weights once more


class _Record:
    """What a class or a function would have been given."""

    named = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Recorder(pickle._Unpickler):  # the C one allocates whatever a damaged index asks for
    def find_class(self, module: str, name: str) -> type[_Record]:
        return type("Record", (_Record,), {"named": name})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def read(source: OpenFile) -> FileContents:
    folder = min((name for name in source.archive.namelist() if name.endswith("/constants.pkl")), key=len)
    folder, budget = folder.removesuffix("constants.pkl"), limits.MemoryBudget(source.size)
    storages: dict[str, bytes] = {}

    def tensor(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> Leaf | None:
        dtype, key = dtype_named(_TYPES.get(storage[1].named.removesuffix("Storage"), "")), storage[2]
        if dtype is None:
            return None
        budget.claim_array(shape, dtype.itemsize)  # a view can be far larger than its storage
        if key not in storages:
            storages[key] = source.member(f"{folder}data/{key}")
        if min((offset, *strides)) < 0 or (not storages[key] and 0 not in shape):
            raise ValueError("a tensor lies outside its storage")
        steps = [stride * dtype.itemsize for stride in strides]
        return Leaf(np.ndarray(shape, dtype, storages[key], offset * dtype.itemsize, steps).copy())  # checks the ends

    def convert(node: Any) -> Any:
        if not isinstance(node, _Record):
            return node
        if node.named == "_rebuild_qtensor":
            raise InputError("it is a quantised TorchScript model; give the float model that it was made from")
        if node.named == "_rebuild_tensor_v2":
            return tensor(*node.arguments)
        if isinstance(node.state, dict):
            return {name: value for name, value in node.state.items() if name != _SECOND_NAMES}
        return convert(node.arguments[0]) if node.arguments else node.state  # a list or a dictionary, with its type

    with parsed_as("a TorchScript archive"):
        if source.has_member("/byteorder") and source.member(f"{folder}byteorder") != b"little":
            raise InputError("it was saved on a big-endian machine, which is not supported")
        pickled = source.member(f"{folder}data.pkl")
        for operation, *_ in pickletools.genops(pickled):
            if operation.proto > _PROTOCOL or operation.name.startswith("EXT"):
                raise ValueError(f"its pickle uses {operation.name}")
        contents = flatten(_Recorder(io.BytesIO(pickled)).load(), convert, separator=".")
    if source.has_member("/constants/0") and not any(array.ndim > 1 for array in contents.arrays.values()):
        raise InputError(
            "it is a frozen TorchScript model, whose weights have lost their names; save it without "
            "torch.jit.freeze or optimize_for_mobile, or export it to ONNX"
        )
    return contents
