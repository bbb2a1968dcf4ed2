"""The arithmetic of QuantizeLinear and DequantizeLinear, for every type of code and every arrangement of scales."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from conformance.reference.layer import Array

DType = np.dtype[Any]
FLOAT32 = np.dtype(np.float32)
_ATTRIBUTES = {"axis", "block_size", "output_dtype", "precision", "saturate"}
_ARITHMETIC_TYPES = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True, eq=False)
class QuantParams:
    """How codes stand for values.

    value = (code - zero_point) x scale, with a pair for the tensor, each slice along `axis` or each block.
    """

    scale: Array  # both in float64
    zero_point: Array
    dtype: DType  # of the codes
    axis: int = 1
    block_size: int = 0
    saturate: bool = True
    precision: DType = FLOAT32  # in which values are divided by the scale, or codes multiplied by it
    scale_type: DType = FLOAT32

    def __post_init__(self) -> None:
        if not self.dtype.name.startswith(("int", "uint", "float4", "float6", "float8_e4", "float8_e5")):
            raise ValueError(f"its values are of type {self.dtype}, which is not a quantised type")

    @classmethod
    def of_quantiser(cls, scale: Array, zero_point: Array | None, attributes: Mapping[str, Any]) -> "QuantParams":
        """Return the parameters of a QuantizeLinear node. The arrays have the types that the model declares."""
        dtype = _stated(attributes, "output_dtype", np.dtype(np.uint8) if zero_point is None else zero_point.dtype)
        return cls._of_node(scale, zero_point, dtype, attributes, _stated(attributes, "precision", scale.dtype))

    @classmethod
    def of_dequantiser(
        cls, dtype: DType, scale: Array, zero_point: Array | None, attributes: Mapping[str, Any]
    ) -> "QuantParams":
        """Return the parameters of a DequantizeLinear node whose codes have this type."""
        return cls._of_node(scale, zero_point, dtype, attributes, _stated(attributes, "output_dtype", scale.dtype))

    @classmethod
    def _of_node(
        cls, scale: Array, zero_point: Array | None, dtype: DType, attributes: Mapping[str, Any], precision: DType
    ) -> "QuantParams":
        if unknown := sorted(attributes.keys() - _ATTRIBUTES):
            raise ValueError(f"its attribute {unknown[0]} is not supported")
        if zero_point is not None and zero_point.dtype != dtype:
            raise ValueError(f"its values are {dtype}, but its zero point is {zero_point.dtype}")
        return cls(
            _widened(scale),
            np.zeros(()) if zero_point is None else _widened(zero_point),
            dtype,
            attributes.get("axis", 1),
            attributes.get("block_size", 0),
            bool(attributes.get("saturate", 1)),
            precision if precision.name in _ARITHMETIC_TYPES else FLOAT32,  # a scale may be int32, or a power of two
            scale.dtype if scale.dtype.name in _ARITHMETIC_TYPES else FLOAT32,
        )

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.size == self.zero_point.size == 1

    @property
    def limits(self) -> Any:
        """The `finfo` or `iinfo` of the codes."""
        return float_limits(self.dtype) if self.is_float else ml_dtypes.iinfo(self.dtype)  # type: ignore[no-untyped-call]

    @property
    def lowest(self) -> float:
        return float(self.limits.min)

    @property
    def highest(self) -> float:
        return float(self.limits.max)

    @property
    def overflow(self) -> float | None:
        """The code for a value above the range, infinity or NaN. None if that value gets the highest code."""
        if self.saturate or not self.dtype.name.startswith("float8"):
            return None
        with np.errstate(all="ignore"):
            return float(np.array(np.inf).astype(self.dtype))

    @property
    def ends(self) -> tuple[Array, Array]:
        """The least and the greatest value, for each scale."""
        first, last = ((code - self.zero_point) * self.scale for code in (self.lowest, self.highest))
        return np.minimum(first, last), np.maximum(first, last)

    def spread(self, parameter: Array, shape: Sequence[int]) -> Array:
        """Return scales or zero points, arranged so that they broadcast over a tensor of this shape."""
        if parameter.size == 1:
            return parameter.reshape(())
        axis = 0 if len(shape) == 1 else self.axis
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"its axis is {axis}, but the tensor has shape {list(shape)}")
        if self.block_size > 0:
            expected = list(shape)
            expected[axis] = -(-shape[axis] // self.block_size)
        else:
            expected = [shape[axis]]
        if list(parameter.shape) != expected:
            raise ValueError(
                f"with axis={axis} and block_size={self.block_size}, a tensor of shape {list(shape)} needs scales "
                f"and zero points of shape {expected}, not {list(parameter.shape)}"
            )
        if self.block_size > 0:
            return parameter.take(np.arange(shape[axis]) // self.block_size, axis)
        return parameter.reshape([-1 if at == axis % len(shape) else 1 for at in range(len(shape))])

    def decode(self, codes: Array) -> Array:
        """Return the values, in float64."""
        scale, zero_point = (self.spread(parameter, codes.shape) for parameter in (self.scale, self.zero_point))
        with np.errstate(invalid="ignore"):
            return np.asarray((codes.astype(np.float64) - zero_point) * scale)

    def encode(self, values: Array) -> Array:
        """Return the codes, in float64."""
        scale, zero_point = (self.spread(parameter, values.shape) for parameter in (self.scale, self.zero_point))
        with np.errstate(all="ignore"):
            ratio = np.asarray(values.astype(self.precision) / scale.astype(self.precision), np.float64)
            codes = (ratio if self.is_float else np.rint(ratio)) + zero_point
            if self.overflow is None:
                codes = np.clip(codes, self.lowest, self.highest)
            if self.is_float:
                codes = np.asarray(codes).astype(self.dtype)
        return np.asarray(codes, np.float64)

    def steps(self, codes: Array) -> Array:
        """Return the distance from each code's value to the next.

        That of floating-point codes grows with their size.
        """
        steps = np.broadcast_to(np.abs(self.spread(self.scale, codes.shape)), codes.shape)
        if self.is_float:
            sizes = np.clip(np.nan_to_num(np.abs(codes)), float(self.limits.smallest_normal), self.highest)
            steps = steps * 2.0 ** (np.floor(np.log2(sizes)) - self.limits.nmant)
        return steps

    def same_as(self, other: "QuantParams") -> bool:
        """Return whether each decodes what the other encodes. int8 and uint8 may code one range."""
        arranged_alike = self.is_per_tensor or (self.axis, self.block_size) == (other.axis, other.block_size)
        if not arranged_alike or not np.array_equal(self.scale, other.scale):
            return False
        return bool(np.all(self.zero_point - self.lowest == other.zero_point - other.lowest))


def float_limits(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def quantize_linear(x: Array, scale: Array, zero_point: Array | None = None, **attributes: Any) -> Array:
    params = QuantParams.of_quantiser(scale, zero_point, attributes)
    return params.encode(x).astype(params.dtype)


def dequantize_linear(x: Array, scale: Array, zero_point: Array | None = None, **attributes: Any) -> Array:
    params = QuantParams.of_dequantiser(x.dtype, scale, zero_point, attributes)
    return params.decode(x).astype(params.precision)


def _stated(attributes: Mapping[str, Any], name: str, default: DType) -> DType:
    if not attributes.get(name):
        return default
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(attributes[name]))
    except KeyError as error:
        raise ValueError(f"its {name} is {attributes[name]}, which is no known type") from error


def _widened(parameter: Array) -> Array:
    wide = parameter.astype(np.float64)
    return wide.reshape(()) if wide.size == 1 else wide
