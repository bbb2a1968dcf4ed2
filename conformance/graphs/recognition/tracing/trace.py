"""One pass over a model at given sizes. Integers that come from shapes are computed; numbers that are fed are not."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conformance.graphs.operators.table import function_for
from conformance.graphs.recognition.tracing import operator_kinds, shapes
from conformance.graphs.recognition.tracing.operator_kinds import MAPS, MOVES, Operator, SizeError
from conformance.graphs.recognition.tracing.values import Elements, Path, Role, Scope, Shape, TracedValue
from conformance.graphs.walking import operands, opset_of
from conformance.reference.layer import Array

TracedInputs = Sequence[TracedValue | None]
TraceRule = Callable[["Trace", Scope, Operator, TracedInputs], list[TracedValue]]
_FINGERPRINT = 32  # elements that nearly always tell two weights apart
_MOST_ELEMENTS = 2**26  # that a move is followed through: their numbers take 512 MB
# What NumPy raises when the sizes do not suit an operator, or the model is invalid.
FAILURES = (ArithmeticError, AssertionError, AttributeError, LookupError, NotImplementedError, TypeError, ValueError)


class Trace:
    """Every tensor of a model at given sizes, with where each of its elements comes from."""

    def __init__(
        self, model: onnx.ModelProto, sizes: shapes.FreeSizes, rules: Mapping[str, TraceRule], sealed: Collection[Path]
    ) -> None:
        """`rules` are for control flow and sequences. The loops with `sealed` bodies are not followed round."""
        self.model, self.sizes, self.sealed, self._rules = model, sizes, sealed, rules
        self.elements = Elements()
        self.failures = 0  # operators that these sizes did not suit
        self.needed_sizes: set[int] = set()  # what some of them would have done with
        self.stored: dict[
            TracedValue, list[tuple[Path, str]]
        ] = {}  # where each constant is kept; equal ones are one value
        self.bodies: list[Scope] = []  # of loops: the first iteration, or the one that stands for all
        self.unfollowed: set[Path] = set()  # loops that turned out to need sealing only after some iterations
        self.measured: set[TracedValue] = set()  # sources of tensors whose shapes are taken
        self.iterations = 0  # of all loops together
        self.latest: dict[tuple[Path, int], tuple[Operator, TracedInputs]] = {}  # each node's last inputs, by its place
        self.scouted: dict[tuple[Path, str], shapes.ShapeAndType] = {}  # in sealed loops, from a first iteration
        self.top = Scope(model.graph)
        self._parsed: dict[Path, list[Operator]] = {}
        self._constants: dict[object, list[TracedValue]] = {}
        self._declared: dict[Path, dict[str, onnx.ValueInfoProto]] = {}

    def run(self, scope: Scope) -> list[TracedValue]:
        """Trace a graph whose scope has its inputs already, and return its outputs."""
        if scope.path not in self._parsed:
            self._parsed[scope.path] = list(operator_kinds.operators_of(scope.graph))
            self._declared[scope.path] = {value.name: value for value in (*scope.graph.value_info, *scope.graph.output)}
        scope.names.update((value.name, value) for value in scope.inputs)
        for tensor in scope.graph.initializer:
            if tensor.name not in scope.names:
                scope.names[tensor.name] = self._stored(scope, tensor.name, tensor)
        for operator in self._parsed[scope.path]:
            inputs = [self.find(scope, name) if name else None for name in operator.inputs]
            self.latest[scope.path, operator.position] = operator, inputs
            try:
                results = self._results(scope, operator, inputs)
            except FAILURES as error:
                self.failures += 1
                if isinstance(error, SizeError):
                    self.needed_sizes.add(error.needed)
                results = self.opaque(scope, operator, inputs)
            scope.names.update(zip(operator.outputs, results, strict=False))
        scope.outputs = [self.find(scope, value.name) for value in scope.graph.output]
        return scope.outputs

    def find(self, scope: Scope, name: str) -> TracedValue:
        if name in scope.names:
            return scope.names[name]
        if scope.outer is None:
            return self.source(name, scope, "other", None, np.dtype(np.float32))
        value = self.find(scope.outer, name)
        if scope.is_sealed and not value.is_known:
            scope.names[name] = value = self.source(name, scope, "other", value.shape, value.dtype, parents=[value])
        return value

    def source(
        self, name: str, scope: Scope, role: Role, shape: Shape | None, dtype: Any, **fields: Any
    ) -> TracedValue:
        return self.elements.add(TracedValue(name, scope, role, shape, np.dtype(dtype), **fields))

    def constant(self, name: str, scope: Scope, array: Any) -> TracedValue:
        array = np.asarray(array)
        return self.source(name, scope, "constant", array.shape, array.dtype, compute=lambda: array)

    def moved(
        self,
        name: str,
        scope: Scope,
        data: Sequence[TracedValue],
        move: Callable[[list[Array]], Array],
        dtype: Any = None,
        operator: Operator | None = None,
    ) -> TracedValue:
        """Return a value that rearranges others. `move` does so with any arrays that have the shapes of `data`."""
        dtype = np.dtype(dtype or data[0].dtype)
        if any(value.shape is None or value.size > _MOST_ELEMENTS for value in data):
            return self.source(name, scope, "other", None, dtype, parents=data, operator=operator)
        value = TracedValue(name, scope, "move", None, dtype, operator, parents=data)
        value.arrange = lambda: move([part.numbers for part in data])
        if all(part.is_known for part in data):
            array = np.asarray(move([part.array for part in data])).astype(dtype, copy=False)
            value.shape, value.compute = array.shape, lambda: array
        else:
            value.shape = value.numbers.shape
        return self.elements.add(value)

    def alias(self, name: str, scope: Scope, value: TracedValue, operator: Operator | None = None) -> TracedValue:
        """Return the same value under another name."""
        if value.items is not None:
            return self.sequence(name, scope, value.items)
        if value.is_known:
            return value
        return self.moved(name, scope, [value], lambda arrays: arrays[0], operator=operator)

    def sequence(self, name: str, scope: Scope, items: list[TracedValue]) -> TracedValue:
        return self.source(name, scope, "other", None, np.float32, items=items)

    def opaque(self, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
        """Return values of which no more is known than their shapes, if that."""
        parents = [self.find(scope, name) for name in operands(operator.node)]
        found = shapes.inferred(operator, inputs, self.model)
        results = []
        for name in operator.outputs:
            shape, dtype = None, next((value.dtype for value in parents), np.dtype(np.float32))
            alike = [value.shape for value in parents[: shapes.SHAPED_AS_INPUTS.get(operator.kind, 0)]]
            if name in found:
                shape, dtype = found[name]
            elif (scope.path, name) in self.scouted:
                shape, dtype = self.scouted[scope.path, name]
            elif alike and None not in alike:
                shape = np.broadcast_shapes(*(constant or () for constant in alike))
            elif name in self._declared[scope.path]:
                shape, dtype = shapes.declared(self._declared[scope.path][name], self.sizes)
            results.append(self.source(name, scope, "other", shape, dtype, operator=operator, parents=parents))
        return results

    def _stored(self, scope: Scope, name: str, tensor: onnx.TensorProto) -> TracedValue:
        place = (scope.path, name)
        if place not in self._constants:
            array = numpy_helper.to_array(tensor)
            # An exporter may store a weight once for every step.
            alike = self._constants.setdefault((array.shape, array.dtype, array.flat[:_FINGERPRINT].tobytes()), [])
            same = [constant for constant in alike if array.ndim > 1 and np.array_equal(constant.array, array)]
            self._constants[place] = same or [self.constant(name, scope, array)]
            if not same:
                alike += self._constants[place]
            self.stored.setdefault(self._constants[place][0], []).append(place)
        return self._constants[place][0]

    def _results(self, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
        kind, name = operator.kind, operator.outputs[0]
        given = [value for value in inputs if value is not None]
        if kind in self._rules:
            return self._rules[kind](self, scope, operator, inputs)
        if kind == "Identity" and given[0].items is not None:
            return [self.alias(name, scope, given[0])]
        if kind == "Constant" and "value" in operator.attributes:
            return [self._stored(scope, name, operator.attributes["value"])]
        if any(value.shape is None for value in given):
            return self.opaque(scope, operator, inputs)
        if kind in ("Shape", "Size") and given[0].size:
            first = int(given[0].numbers.flat[0]) if given[0].role == "move" else given[0].start
            self.measured.add(self.elements.source_of(first))
        if kind == "Shape":
            axes = slice(operator.attributes.get("start"), operator.attributes.get("end"))
            return [self.constant(name, scope, np.array(given[0].shape, np.int64)[axes])]
        if kind == "Size":
            return [self.constant(name, scope, np.int64(given[0].size))]
        if kind == "CastLike":
            return [self.moved(name, scope, given[:1], lambda arrays: arrays[0], given[1].dtype, operator)]
        if not all(value.is_known for value in given):
            return self._computed(scope, operator, inputs)
        # Steps that each turn or cut the same weights are to get the same value.
        settings = tuple(value if value is None or value.size > 4 else _spelled(value) for value in inputs)
        attributes = tuple(attribute.SerializeToString() for attribute in operator.node.attribute)
        key = (kind, attributes, settings, len(operator.outputs))
        if key not in self._constants:
            self._constants[key] = self._computed(scope, operator, inputs)
        return self._constants[key]

    def _computed(self, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
        given = [value for value in inputs if value is not None]
        if operator.kind in MOVES:
            return self._moves(scope, operator, inputs)
        name, is_known = operator.outputs[0], all(value.is_known for value in given)
        input_shapes = [value.shape or () for value in given]
        role: Role = "map"
        if operator.kind in MAPS:
            shape: Shape | None = np.broadcast_shapes(*input_shapes)
            dtype = np.dtype(bool) if operator.kind in operator_kinds.COMPARISONS else given[-1].dtype
        elif operator_kinds.is_product(operator, input_shapes):
            role, shape, dtype = "product", shapes.product_shape(operator, input_shapes), given[0].dtype
        elif is_known:
            arrays = _evaluated(operator, inputs, self.model)
            return [self.constant(name, scope, array) for name, array in zip(operator.outputs, arrays, strict=False)]
        else:
            results = self.opaque(scope, operator, inputs)
            if operator.kind == "Conv" and results[0].shape is None:  # as when the signal is shorter than the kernel
                self.failures += 1
            return results
        value = self.source(name, scope, role, shape, dtype, operator=operator, inputs=inputs, parents=given)
        if is_known:
            array = operator_kinds.compute(operator, [operand and operand.array for operand in inputs]).astype(
                dtype, copy=False
            )
            value.compute = lambda: array
        return [value]

    def _moves(self, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
        data = {at: value for at, value in enumerate(inputs) if value and operator_kinds.is_data(operator.kind, at)}
        settings = {at: value for at, value in enumerate(inputs) if value and at not in data}
        if not all(value.is_known for value in settings.values()):
            return self.opaque(scope, operator, inputs)
        dtype = None
        if operator.kind == "Cast":
            dtype = helper.tensor_dtype_to_np_dtype(operator.attributes["to"])
            if data[0].is_known and (_loses_values(data[0].dtype, dtype) or dtype.itemsize < data[0].dtype.itemsize):
                return [self.constant(operator.outputs[0], scope, data[0].array.astype(dtype))]
            if _loses_values(data[0].dtype, dtype):
                return self.opaque(scope, operator, inputs)
        latest: list[Any] = []  # so that a Split runs once for all its outputs

        def move(output: int, arrays: list[Array]) -> Array:
            if not latest or any(array is not other for array, other in zip(arrays, latest[0], strict=True)):
                by_position = dict(zip(data, arrays, strict=True)) | {
                    at: setting.array for at, setting in settings.items()
                }
                latest[:] = arrays, operator_kinds.move(operator, [by_position.get(at) for at in range(len(inputs))])
            result: Array = latest[1][output]
            return result

        names = operator.outputs if operator.kind == "Split" else operator.outputs[:1]
        return [
            self.moved(name, scope, list(data.values()), partial(move, output), dtype, operator)
            for output, name in enumerate(names)
        ]


def _spelled(value: TracedValue) -> object:
    return value.shape, value.dtype, value.array.tobytes()


def _loses_values(before: np.dtype[Any], after: np.dtype[Any]) -> bool:
    """Return whether a cast does more than round. NumPy counts bfloat16 as of the kind V."""
    widths = {"b": 0, "i": 1, "u": 1}
    return widths.get(after.kind, 2) < widths.get(before.kind, 2)


def _evaluated(operator: Operator, inputs: TracedInputs, model: onnx.ModelProto) -> Sequence[Array]:
    """Return the outputs of any other operator on known inputs."""
    arrays: list[Any] = [value and value.array for value in inputs]
    size = 0
    if operator.kind == "ConstantOfShape":
        size = prod(arrays[0].tolist())
    elif operator.kind == "Range":
        size = (arrays[1].item() - arrays[0].item()) / arrays[2].item()
    if size > _MOST_ELEMENTS or operator.kind.startswith(("Random", "Bernoulli")):
        raise NotImplementedError
    with suppress(NotImplementedError), np.errstate(all="ignore"):
        return function_for(operator.node, opset_of(model))(*arrays)
    from onnx.reference import ReferenceEvaluator

    opsets = {entry.domain: entry.version for entry in model.opset_import}
    try:
        feed = dict(zip(operator.inputs, arrays, strict=True))
        return [np.asarray(result) for result in ReferenceEvaluator(operator.node, opsets=opsets).run(None, feed)]
    except Exception as error:  # the evaluator raises whatever it meets
        raise NotImplementedError from error
