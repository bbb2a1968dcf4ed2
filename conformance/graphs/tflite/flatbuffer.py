"""A .tflite file's operators and tensors, read with LiteRT's own schema."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from conformance.errors import InputError, UnavailableError
from conformance.files import limits
from conformance.files.sources import dtype_named
from conformance.reference.layer import Array

Table = Any  # an object of the schema: a tensor, an operator, its options or a subgraph


class Flatbuffer:
    """The parsed file. Whatever is made from it is counted against `budget`, as its tables may share their data."""

    def __init__(self, data: bytes) -> None:
        try:
            from ai_edge_litert import schema_py_generated as schema
        except ImportError as error:
            raise UnavailableError(
                ".tflite files need LiteRT, which is not installed: pip install 'rnn-conformance[litert]'"
            ) from error
        self.data, self.budget = data, limits.MemoryBudget(len(data))
        self._names: dict[str, dict[int, str]] = {
            kind: {number: name for name, number in vars(getattr(schema, kind)).items() if name.isupper()}
            for kind in ("BuiltinOperator", "TensorType", "ActivationFunctionType")
        }
        root = schema.Model.GetRootAs(data, 0)
        for size in _sizes_of_entries(root):
            self.budget.claim(size)
        self.model = schema.ModelT.InitFromObj(root)

    def kind_of(self, operator: Table) -> str:
        """Return an operator's name, such as FULLY_CONNECTED or FlexTensorListStack."""
        code = self.model.operatorCodes[operator.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return text(code.customCode) or self._names["BuiltinOperator"].get(number, f"number {number}")

    def activation_of(self, options: Table) -> str:
        return self._names["ActivationFunctionType"][getattr(options, "fusedActivationFunction", 0)]

    def dtype_of(self, tensor: Table) -> np.dtype[Any]:
        name = self._names["TensorType"].get(tensor.type, "unknown")
        if (dtype := dtype_named(name.lower())) is None or name == "INT4":
            raise InputError(f'its tensor "{text(tensor.name)}" is of type {name}, which is not supported')
        return dtype

    def stored(self, tensor: Table) -> Array | None:
        """Return a constant tensor's numbers as they are stored, and None for any other tensor."""
        if tensor.sparsity or tensor.externalBuffer:
            raise InputError(f'its tensor "{text(tensor.name)}" is sparse or in another file, which is not supported')
        buffer, shape = self.model.buffers[tensor.buffer], integers(tensor.shape)
        data = self.data[buffer.offset : buffer.offset + buffer.size] if buffer.offset > 1 else buffer.data
        if (data is None or not len(data)) and 0 not in shape:
            return None
        dtype = self.dtype_of(tensor)
        self.budget.claim_array(shape, dtype.itemsize)
        return np.frombuffer(b"" if data is None else data, dtype).reshape(shape)


def _sizes_of_entries(root: Table) -> Iterator[int]:
    """Yield the size of each table's name, before the schema makes an object of every one."""
    yield from [0] * min(root.BuffersLength() + root.MetadataLength(), limits.ENTRIES + 1)
    for signature in map(root.SignatureDefs, range(root.SignatureDefsLength())):
        for port in map(signature.Inputs, range(signature.InputsLength())):
            yield len(port.Name() or b"")
        for port in map(signature.Outputs, range(signature.OutputsLength())):
            yield len(port.Name() or b"")
    for graph in map(root.Subgraphs, range(root.SubgraphsLength())):
        yield from [0] * min(1 + graph.OperatorsLength(), limits.ENTRIES + 1)
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            yield len(tensor.Name() or b"")


def scales_of(tensor: Table) -> Array | None:
    """Return a quantised tensor's scales, and None for any other tensor."""
    scales = tensor.quantization and tensor.quantization.scale
    return scales if scales is not None and len(scales) else None


def integers(vector: Array | None) -> list[int]:
    return [] if vector is None else list(vector.tolist())


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
