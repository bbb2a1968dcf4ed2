"""torch's files. Only tensors and plain containers are loaded, never code."""

import pickle
import re
import warnings
from typing import IO, Any

import numpy as np

from conformance.errors import InputError, UnavailableError
from conformance.files import limits
from conformance.files.formats import stand_ins
from conformance.files.sources import Arrays, FileContents, OpenFile, dtype_named, parsed_as
from conformance.files.trees import Leaf, flatten, leaves
from conformance.reference.layer import Array

_ADVICE = "save the weights alone, with torch.save(model.state_dict(), file)"


def read(source: OpenFile) -> FileContents:
    torch = _torch()
    budget = limits.MemoryBudget(source.size)

    def convert(node: Any) -> Any:
        if isinstance(node, stand_ins.StandIn):
            if isinstance(node.state, dict) and "_parameters" in node.state:
                raise InputError(f"it holds a pickled {node.stands_for}, and loading that could run code; {_ADVICE}")
            return node.contents()
        if not isinstance(node, torch.Tensor):
            return node
        if node.layout != torch.strided and node.numel() * node.element_size() > limits.SPARSE_BYTES:
            return None
        budget.claim_array(node.shape, node.element_size())  # a view can be far larger than its storage
        return leaf_from(node)

    with parsed_as("a torch file"):
        return flatten(_load(source), convert, separator=".")


def write(stream: IO[bytes], arrays: Arrays) -> None:
    tensors = {name: _tensor_from(array) for name, array in arrays.items()}
    _save(tensors[""] if list(tensors) == [""] else tensors, stream)


def update(source: OpenFile, stream: IO[bytes], arrays: Arrays) -> None:
    torch = _torch()
    tree = _load(source)
    tensors = leaves(tree, lambda node: Leaf(node) if torch.is_tensor(node) else node, ".")
    held: dict[str, Any] = {name: leaf.array for name, _, leaf in tensors}
    for name, array in arrays.items():
        if name not in held:
            raise InputError(f"{name} of {source.path} is not a tensor, so it cannot be replaced")
        held[name].detach().copy_(_tensor_from(array))
    _save(tree, stream, pickle_module=stand_ins)


def leaf_from(tensor: Any) -> Leaf | None:
    """A torch tensor's numbers in its own type, or None if they are not real numbers."""
    torch = _torch()
    tensor = tensor.detach().cpu()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    dtype = dtype_named(str(tensor.dtype))
    if dtype is None:
        return None
    if tensor.layout != torch.strided:
        with torch.sparse.check_sparse_tensor_invariants():
            tensor = tensor.to_dense()
    if dtype.type.__module__ == "ml_dtypes":  # torch gives NumPy only the types that NumPy has itself
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    return Leaf(np.asarray(tensor.numpy()).view(dtype))


def _load(source: OpenFile) -> Any:
    torch = _torch()
    limits.check_size("the file", source.size, limits.TENSOR_BYTES)
    allowed = torch.serialization.safe_globals(stand_ins.for_globals_of(source))
    source.stream.seek(0)
    with allowed, torch.sparse.check_sparse_tensor_invariants(), warnings.catch_warnings(action="ignore"):
        try:
            return torch.load(source.stream, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            found = re.search(r"GLOBAL (\S+)", str(error))
            what = f"a pickled {found[1]}" if found else "something other than tensors"
            raise InputError(f"it holds {what}, and loading that could run code; {_ADVICE}") from error


def _save(tree: Any, stream: IO[bytes], **options: Any) -> None:
    try:
        _torch().save(tree, stream, **options)
    except RuntimeError as error:  # how torch reports a full disk
        raise OSError(str(error.__context__ or error)) from error


def _tensor_from(array: Array) -> Any:
    torch = _torch()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def _torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise UnavailableError("torch files need torch, which is not installed; use .npz or .safetensors") from error
    return torch
