"""Operators as torch computes them: code that shares nothing with ours, to check it against."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Sizes = Sequence[int]


def _torch_order(pads: Sizes) -> list[int]:
    """ONNX lists every start and then every end; torch has pairs, from the last axis."""
    rank = len(pads) // 2
    return [pads[axis + end * rank] for axis in reversed(range(rank)) for end in (0, 1)]


def _only_stated_padding(auto_pad: str) -> None:
    if auto_pad not in ("NOTSET", "VALID"):
        raise NotImplementedError


def _conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    strides: Any = 1,
    dilations: Any = 1,
    pads: Sizes = (),
    auto_pad: str = "NOTSET",
    kernel_shape: Sizes = (),
) -> Any:
    _only_stated_padding(auto_pad)
    convolve = getattr(functional, f"conv{x.ndim - 2}d")
    return convolve(functional.pad(x, _torch_order(pads)), w, bias, strides, 0, dilations, group)


def _conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    strides: Any = 1,
    dilations: Any = 1,
    pads: Sizes = (),
    output_padding: Any = 0,
    auto_pad: str = "NOTSET",
    kernel_shape: Sizes = (),
) -> Tensor:
    _only_stated_padding(auto_pad)
    convolve = getattr(functional, f"conv_transpose{x.ndim - 2}d")
    full = convolve(x, w, bias, strides, 0, output_padding, group, dilations)
    return functional.pad(full, [-size for size in _torch_order(pads)])


def _pool(
    name: str,
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Any = 1,
    pads: Sizes = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Any:
    _only_stated_padding(auto_pad)
    rank = x.ndim - 2
    if pads[:rank] != pads[rank:]:
        raise NotImplementedError
    pool = partial(getattr(functional, f"{name}_pool{rank}d"), ceil_mode=bool(ceil_mode))
    if name == "avg":
        pool = partial(pool, count_include_pad=bool(count_include_pad))
    return pool(x, kernel_shape, strides, pads[:rank] or 0)


def _layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    scaled = functional.layer_norm(x, x.shape[axis:], eps=epsilon) * scale
    return scaled if bias is None else scaled + bias


def _pad(x: Tensor, pads: Tensor, value: Tensor | None = None, *, mode: str = "constant") -> Tensor:
    sizes = _torch_order(pads.tolist())
    if mode == "constant":
        return functional.pad(x, sizes, value=0 if value is None else value.item())
    while sizes[-2:] == [0, 0]:
        del sizes[-2:]
    return functional.pad(x, sizes, {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
) -> Any:
    """The forms that torch exports."""
    amount: dict[str, Any] = {}
    if sizes is not None:
        amount["size"] = sizes[2:].tolist()
    elif scales is not None:
        amount["scale_factor"] = scales[2:].tolist()
    if (mode, coordinate_transformation_mode, nearest_mode) == ("nearest", "asymmetric", "floor"):
        return functional.interpolate(x, **amount)
    if mode != "linear" or coordinate_transformation_mode not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        raise NotImplementedError
    corners = coordinate_transformation_mode == "align_corners"
    return functional.interpolate(
        x, mode=("linear", "bilinear", "trilinear")[x.ndim - 3], align_corners=corners, **amount
    )


def _local_response(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    if size % 2 == 0:  # torch centres an even window on the other side
        raise NotImplementedError
    return functional.local_response_norm(x, size, alpha, beta, bias)


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def reduced(x: Tensor, given: Tensor | None = None, *, axes: Sizes = (), keepdims: int = 1) -> Any:
        chosen = axes if given is None else given.tolist()
        return reduce(x, dim=tuple(chosen or range(x.ndim)), keepdim=bool(keepdims))

    return reduced


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


TORCH_OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": partial(_pool, "avg"),
    "BatchNormalization": lambda x, scale, bias, mean, variance, *, epsilon=1e-5, momentum=0, training_mode=0: (
        functional.batch_norm(x, mean, variance, scale, bias, bool(training_mode), eps=epsilon)
    ),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "Elu": lambda x, *, alpha=1.0: functional.elu(x, alpha),
    "Erf": lambda x: torch.erf(x),
    "Gelu": lambda x, *, approximate="none": functional.gelu(x, approximate=approximate),
    "GlobalAveragePool": lambda x: x.mean(_spatial(x), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(_spatial(x), keepdim=True),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": lambda x: functional.hardswish(x),
    "InstanceNormalization": lambda x, scale, bias, *, epsilon=1e-5: functional.instance_norm(
        x, weight=scale, bias=bias, eps=epsilon
    ),
    "LRN": _local_response,
    "LayerNormalization": _layer_normalization,
    "LeakyRelu": lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha),
    "LpNormalization": lambda x, *, axis=-1, p=2: functional.normalize(x, p, axis, eps=1e-300),
    "MaxPool": partial(_pool, "max"),
    "Mish": lambda x: functional.mish(x),
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "Pad": _pad,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Resize": _resize,
    "Softplus": lambda x: torch.logaddexp(x, torch.zeros_like(x)),
    "Softsign": lambda x: functional.softsign(x),
}
