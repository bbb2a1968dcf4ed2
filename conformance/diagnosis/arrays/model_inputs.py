"""A model's inputs: the user's, checked against the graph, or made up."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx

from conformance.attribution import doubts
from conformance.diagnosis.arrays.matching import NamedArrays, apart, assigned, found
from conformance.errors import InputError
from conformance.files import limits
from conformance.files.sources import is_floating
from conformance.graphs.nodes import is_recurrent
from conformance.graphs.walking import all_nodes
from conformance.reference.layer import Array, Tensors
from conformance.wording import listed

Sizes = Mapping[str, int | Sequence[int]]  # a dynamic size by its name, or an input's whole shape by the input's
_SIGNAL_LENGTHS = (512, 256, 64, 1024, 16000)  # for a model that frames a waveform
_MADE_UP_BYTES = 2 * limits.GIB


class Port(NamedTuple):
    """One input of a model, as the graph declares it."""

    name: str
    dtype: np.dtype[Any]
    axes: tuple[int | str, ...] | None  # a name, or "", for a dynamic size
    optional: bool  # an initializer stands in for it

    def __str__(self) -> str:
        return self.name if self.axes is None else f"{self.name} [{', '.join(str(size or '?') for size in self.axes)}]"

    def shape_for(self, array: Array) -> tuple[int, ...] | None:
        """A flat dump, or an array without its axes of size 1, will do if there is one way to read it."""
        if self.axes is None:
            return array.shape
        if array.ndim == len(self.axes):
            fits = all(
                isinstance(size, str) or size == actual for size, actual in zip(self.axes, array.shape, strict=True)
            )
            return array.shape if fits else None
        fixed = prod(size for size in self.axes if isinstance(size, int))
        if sum(isinstance(size, str) for size in self.axes) > 1 and array.size != fixed:
            return None
        shape = tuple(size if isinstance(size, int) else array.size // max(fixed, 1) for size in self.axes)
        present, wanted = ([size for size in lengths if size != 1] for lengths in (array.shape, shape))
        return shape if prod(shape) == array.size and (present == wanted or present[1:] in ([], wanted[-1:])) else None

    def takes(self, array: Array) -> bool:
        return self.shape_for(array) is not None

    def as_declared(self, array: Array) -> Array:
        """Return the array in this input's type and shape."""
        if (shape := self.shape_for(array)) is None:
            raise InputError(f"expected the input {self}, found the shape {list(array.shape)}")
        with np.errstate(all="ignore"):
            converted = array.astype(self.dtype, order="C").reshape(shape)
        if not is_floating(self.dtype) and not np.array_equal(converted.ravel(), array.ravel()):
            raise InputError(
                f"expected the input {self.name} as {self.dtype}, found {array.dtype} values that do not fit it"
            )
        return converted


def ports_of(model: onnx.ModelProto) -> list[Port]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    ports = []
    for value in model.graph.input:
        tensor = value.type.tensor_type
        if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING) or (
            tensor.elem_type not in onnx.helper.get_all_tensor_dtypes()
        ):
            raise InputError(f"the input {value.name} is not a tensor of numbers; only those can be fed")
        axes = tuple(axis.dim_value if axis.dim_value > 0 else axis.dim_param for axis in tensor.shape.dim)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        ports.append(Port(value.name, dtype, axes if tensor.HasField("shape") else None, value.name in defaults))
    return ports


def inputs_and_outputs(
    model: onnx.ModelProto, inputs: NamedArrays, outputs: NamedArrays
) -> tuple[NamedArrays, NamedArrays]:
    """Return the user's two sets of arrays, each without what is only a copy of the other."""
    names = {value.name.lower() for value in model.graph.input}
    inputs, outputs = apart(inputs, outputs, lambda key: key.lower() in names)
    results = [value.name for value in model.graph.output]
    if stray := [key for key in outputs.arrays if key.lower() in names and key not in results]:
        raise InputError(
            f"--outputs holds {listed(stray)}, which is the name of an input but not what was fed. If that is the new "
            f"state, save it under the output's name: the outputs are {listed(results, 12)}"
        )
    return inputs, outputs


class MatchedInputs(NamedTuple):
    """A user's arrays as the inputs of a model, with what the user has to be told about that."""

    given: NamedArrays  # under the model's names
    keys: dict[str, str]  # the user's for each of those names
    unused: list[str]  # the keys of the arrays that the model does not take

    @property
    def arrays(self) -> Tensors:
        return self.given.arrays

    def converted(self, model: onnx.ModelProto, convert: Callable[[Port, Array], Array]) -> "MatchedInputs":
        """Return these with each array converted for its port. Only floats keep a printed digit."""
        ports = {port.name: port for port in ports_of(model)}
        arrays = {name: convert(ports[name], array) for name, array in self.arrays.items()}
        printed = {
            name: half.reshape(arrays[name].shape)
            for name, half in self.given.resolution.items()
            if is_floating(ports[name].dtype)
        }
        return self._replace(given=NamedArrays(arrays, printed))

    def doubts(self) -> list[doubts.Doubt]:
        """Return the doubts for outputs that came from elsewhere: the other side may have used every array."""
        return [doubts.unused_arrays(self.unused)] if self.unused else []

    def notes(self, fed: Tensors, seed: int) -> list[str]:
        """Return the notes for a run that was made here, on the inputs `fed`."""
        notes = []
        if made_up := [f"{name} {list(array.shape)}" for name, array in fed.items() if name not in self.arrays]:
            notes.append(f"Inputs that were made up, with seed {seed}: {listed(made_up)}.")
        if self.unused:
            notes.append(f"Not used, as the model has no such input: {listed(self.unused)}.")
        return notes


def matched_inputs(model: onnx.ModelProto, given: NamedArrays, complete: bool = True) -> MatchedInputs:
    """Return the inputs in the graph's types and shapes. Unless they have to be `complete`, some may be left out."""
    matched = assigned_inputs(model, given, Port.takes)
    required = [port for port in ports_of(model) if not port.optional]
    missing = [port.name for port in required if port.name not in matched.keys]
    if missing and (complete or matched.unused):
        expected = listed([str(port) for port in required], 12)
        raise InputError(f"the inputs lack {listed(missing)}: expected {expected}; found {found(given)}")
    return matched.converted(model, Port.as_declared)


def assigned_inputs(model: onnx.ModelProto, given: NamedArrays, fits: Callable[[Port, Array], bool]) -> MatchedInputs:
    """Return the arrays as they are, under the names of the model's inputs. `fits` places those that have no name."""
    ports = {port.name: port for port in ports_of(model)}
    required = [name for name, port in ports.items() if not port.optional]
    keys = assigned(given, required, lambda name, array: fits(ports[name], array), ports)
    return MatchedInputs(given.renamed(keys), keys, [key for key in given.arrays if key not in keys.values()])


def made_up_inputs(model: onnx.ModelProto, given: Tensors, sizes: Sizes, seed: int) -> Iterator[Tensors]:
    """Yield guesses at what the graph accepts, to be tried in turn. Sequence lengths are all 1; see `with_lengths`."""
    ports = ports_of(model)
    named = list(dict.fromkeys(size for port in ports for size in port.axes or () if isinstance(size, str) and size))
    for name, value in sizes.items():
        if name not in (named if isinstance(value, int) else ()) and name not in (port.name for port in ports):
            raise InputError(
                f"no dynamic size or input is called {name!r}; the inputs are {listed(list(map(str, ports)))}"
            )
    known = {name: size for name, size in sizes.items() if isinstance(size, int) and name in named}
    shapes = {name: tuple(np.atleast_1d(size).tolist()) for name, size in sizes.items() if name not in known}
    shapes |= {name: array.shape for name, array in given.items()}
    for port in (port for port in ports if port.name in shapes and port.axes is not None):
        if port.shape_for(np.broadcast_to(0, shapes[port.name])) != shapes[port.name]:
            raise InputError(f"expected the input {port}, found the shape {list(shapes[port.name])}")
        known |= {
            size: actual for size, actual in zip(port.axes or (), shapes[port.name], strict=True) if size in named
        }
    # Unlike sizes come first, since equal ones hide a mix-up of axes. Unnamed sizes may have to agree, though.
    unlike = {name: 3 if name.lower().startswith(("b", "n")) else 7 + 2 * at for at, name in enumerate(named)}
    common = dict.fromkeys((*(size for shape in shapes.values() for size in shape[:2]), 3, 1))
    guesses = [(unlike, 7, 3, 3), (unlike, 3, 7, 7)]
    guesses += [({}, size, size, last) for last in (None, *_SIGNAL_LENGTHS) for size in common]  # type: ignore[misc]
    tried = []
    for by_label, first, other, last in guesses:
        chosen = dict(shapes)
        for port in (port for port in ports if not port.optional and port.name not in shapes):
            axes = ("", "", "") if port.axes is None else port.axes
            unnamed = [first, *[other] * (len(axes) - 2), last or other] if len(axes) > 1 else [other]
            chosen[port.name] = tuple(
                size if isinstance(size, int) else (by_label | known).get(size, unnamed[at])
                for at, size in enumerate(axes)
            )
        if chosen not in tried:
            tried.append(chosen)
            limits.check_size("the inputs to make up", 8 * sum(map(prod, chosen.values())), _MADE_UP_BYTES)
            random, missing = np.random.default_rng(seed), chosen.keys() - given.keys()
            yield given | {p.name: _values(model, p, chosen[p.name], random) for p in ports if p.name in missing}


def with_lengths(model: onnx.ModelProto, inputs: Tensors, names: Sequence[str], steps: int) -> Tensors:
    """Return the inputs with the sequence lengths among `names` falling from `steps`, as a packed sequence's do."""
    ports = [port for port in ports_of(model) if port.name in names and _holds_lengths(model, port)]
    return inputs | {
        port.name: np.linspace(steps, max(1, steps // 3), inputs[port.name].size)
        .astype(port.dtype)
        .reshape(inputs[port.name].shape)
        for port in ports
    }


def _holds_lengths(model: onnx.ModelProto, port: Port) -> bool:
    direct = any(is_recurrent(node) and node.input[4:5] == [port.name] for node in all_nodes(model.graph))
    return port.dtype.kind in "iu" and (direct or "len" in port.name.lower())


def _values(model: onnx.ModelProto, port: Port, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if is_floating(port.dtype):
        weights = any(is_recurrent(node) and port.name in node.input[1:3] for node in all_nodes(model.graph))
        return np.asarray(random.uniform(-1, 1, shape) / (np.sqrt(shape[-1]) if weights else 1), port.dtype)
    tables = {tensor.name: tensor.dims[0] for tensor in model.graph.initializer if tensor.dims}
    lookups = (node.input for node in all_nodes(model.graph) if node.op_type == "Gather")
    rows = [tables[used[0]] for used in lookups if used[1:] == [port.name] and used[0] in tables]
    if rows:
        return np.asarray(random.integers(0, min(rows), shape), port.dtype)
    if len(shape) < 2 or _holds_lengths(model, port):
        return np.ones(shape, port.dtype)
    if "mask" in port.name.lower():
        return _mask(shape).astype(port.dtype)
    return np.asarray(random.integers(0, 2, shape), port.dtype)


def _mask(shape: tuple[int, ...]) -> Array:
    """Return ones, but for the far corner. Whichever axis is time, the first row is whole and none is empty."""
    mask = np.ones(shape, bool)
    long_axes = sum(size > 1 for size in shape)
    if long_axes > 1:
        mask[tuple(slice(size // 2, None) for size in shape)] = False
    return mask
