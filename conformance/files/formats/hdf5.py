"""HDF5 files, with the configuration that Keras keeps in them."""

import io
import json
from typing import IO, Any

import h5py
import numpy as np

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.sources import Arrays, FileContents, OpenFile, parsed_as, with_bfloat16
from conformance.reference.layer import Array


def read(source: OpenFile) -> FileContents:
    contents = FileContents()
    with parsed_as("an HDF5 file"), h5py.File(source.stream, "r") as file:
        _read_group(file, (), contents, limits.MemoryBudget(source.size))
        if "model_config" in file.attrs:
            contents.metadata["keras_config"] = json.loads(file.attrs["model_config"])
        if "keras_version" in file.attrs:
            contents.metadata["keras_version"] = _text(file.attrs["keras_version"])
    return contents


def _read_group(group: Any, path: tuple[str, ...], contents: FileContents, budget: limits.MemoryBudget) -> None:
    limits.check_nesting(len(path))
    # Older Keras files list their layers in the model's order; HDF5 itself sorts by name.
    listed = [name for name in map(_text, group.attrs.get("layer_names", ())) if "/" not in name]
    present = dict.fromkeys(group)
    _note_attributes(group, path, contents)
    for name in dict.fromkeys([*(name for name in listed if name in present), *present]):
        budget.count_entry()
        key = "/".join((*path, name))
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise InputError(f"{key} is a link, and links are not followed; save the arrays themselves")
        item = group[name]
        if isinstance(item, h5py.Group):
            _read_group(item, (*path, name), contents, budget)
        elif isinstance(item, h5py.Dataset):
            array = _read_dataset(item, key, budget)
            if array is not None:
                contents.add(key, array)
            else:
                contents.unread[key] = "is empty" if item.shape is None else f"is of type {item.dtype}"
            _note_attributes(item, (*path, name), contents)


def _note_attributes(item: Any, path: tuple[str, ...], contents: FileContents) -> None:
    """Note the attributes that hold arrays.

    An attribute with several floats is a saved array. Others describe the file or a dataset.
    """
    for name in item.attrs:
        attribute = item.attrs.get_id(name)
        if attribute.shape and attribute.dtype.kind in "fc" and np.prod(attribute.shape) > 1:
            contents.unread["/".join((*path, name))] = "is an attribute, not a dataset"


def _read_dataset(dataset: Any, key: str, budget: limits.MemoryBudget) -> Array | None:
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{key} keeps its data in other files, which are not opened; save the arrays themselves")
    if dataset.shape is None or not (dataset.dtype == np.dtype("V2") or dataset.dtype.kind in "biuf"):
        return None
    budget.claim_array(dataset.shape, dataset.dtype.itemsize)
    if dataset.chunks:  # a chunk is inflated whole, and may be larger than its array
        limits.MemoryBudget(budget.stored).claim_array(dataset.chunks, dataset.dtype.itemsize)
    return with_bfloat16(np.asarray(dataset[()]))


def write(stream: IO[bytes], arrays: Arrays) -> None:
    image = io.BytesIO()  # the HDF5 library does not recover from a failed write
    with h5py.File(image, "w") as file:
        for name, array in arrays.items():
            dataset = file.create_dataset(name or "data", data=_storable(array))
            if array.dtype.name == "bfloat16":
                dataset.attrs["dtype"] = "bfloat16"
    stream.write(image.getbuffer())


def update(source: OpenFile, stream: IO[bytes], arrays: Arrays) -> None:
    image = io.BytesIO(source.read(limits.TENSOR_BYTES))
    with h5py.File(image, "r+") as file:
        for name, array in arrays.items():
            file[name][...] = _storable(array)
    stream.write(image.getbuffer())


def _storable(array: Array) -> Array:
    return array.view("V2") if array.dtype.name == "bfloat16" else array


def _text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)
