"""How a model of a project is called. It is found when the golden is made, and stored in that."""

from collections.abc import Sequence

import msgspec
import numpy as np
import onnx
from onnx import helper

from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import Port, matched_inputs
from conformance.diagnosis.arrays.other_sizes import OtherSize
from conformance.diagnosis.streams.logs import by_port
from conformance.networks.network import numpy_dtype
from conformance.reference.layer import Tensors

_KEY = "interface"  # among a golden's given arrays


class Input(msgspec.Struct, frozen=True):
    name: str
    dtype: str
    axes: list[int | str] | None  # a name, or "", for a dynamic size; None where any shape will do
    parameter: str = ""  # of the module's forward

    @classmethod
    def of(cls, port: Port, parameter: str = "") -> "Input":
        return cls(port.name, port.dtype.name, None if port.axes is None else list(port.axes), parameter)

    @property
    def port(self) -> Port:
        return Port(self.name, numpy_dtype(self.dtype), None if self.axes is None else tuple(self.axes), False)


class Interface(msgspec.Struct, frozen=True):
    inputs: list[Input]  # in order
    is_stream: bool = False
    states: dict[str, str] = {}  # of a stream: for each state input, the output that is fed back to it
    outputs: list[str] = []  # in order
    labels: list[str] = []  # the names in the golden of the outputs that are integers
    other_sizes: list[OtherSize] = []  # at which the first sample is tried too
    notes: list[str] = []

    @classmethod
    def stored_in(cls, given: Tensors) -> "Interface":
        return msgspec.json.decode(given[_KEY].tobytes(), type=cls)

    def as_given(self) -> Tensors:
        return {_KEY: np.frombuffer(msgspec.json.encode(self), np.uint8)}

    @property
    def names(self) -> list[str]:
        return [one.name for one in self.inputs]

    @property
    def signature(self) -> onnx.ModelProto:
        """A model with these inputs and no nodes, for all that matches arrays to a model or makes them up."""
        inputs = [
            helper.make_tensor_value_info(
                one.name,
                helper.np_dtype_to_tensor_dtype(one.port.dtype),
                None if one.axes is None else [size or None for size in one.axes],
            )
            for one in self.inputs
        ]
        return helper.make_model(helper.make_graph([], "signature", inputs, []))

    def matched(self, given: NamedArrays) -> tuple[Tensors, list[str]]:
        """Return the arrays in the names, types and shapes of the inputs, and the keys of those that fit no input."""
        if given.arrays.keys().isdisjoint(self.names):
            names = {one.parameter: one.name for one in self.inputs if one.parameter}
            given = given.renamed({names.get(key, key): key for key in given.arrays})
        if self.is_stream:
            matched = by_port(self.signature, given)[0]
        else:
            matched = matched_inputs(self.signature, given, complete=False)
        return matched.arrays, matched.unused

    def logged(self, sample: Tensors) -> list[str]:
        """Return the inputs that have an entry for each call of a stream."""
        inputs = [one for one in self.inputs if one.name in sample] if self.is_stream else []
        return [one.name for one in inputs if one.axes is None or sample[one.name].ndim > len(one.axes)]

    def call(self, sample: Tensors, number: int = 0, logged: Sequence[str] | None = None) -> Tensors:
        """Return a sample's inputs for one call, in order."""
        logged = self.logged(sample) if logged is None else logged
        arrays = {name: sample[name] for name in self.names if name in sample}
        return {name: np.asarray(array[number]) if name in logged else array for name, array in arrays.items()}
