"""The precision in which an onnxruntime provider computes float32 models, as its documentation has it."""

from collections.abc import Mapping

from conformance.runtimes.base import Target
from conformance.runtimes.registry import name_and_release

_ON = ("1", "true")


def fuses_quantised_products(target: Target) -> bool:
    """Return whether a quantised weight's product may run as MatMulNBits, which rounds its other operand to int8."""
    name = name_and_release(target.runtime)[0]
    return name in ("onnxruntime", "onnxruntime-web") and target.optimization not in ("none", "basic")


def documented_precision(provider: str, options: Mapping[str, str]) -> str | None:
    """Return the narrower precision, or None for float32. CUDA's cases run both with and without TF32 instead."""
    lowered = {key: str(value).lower() for key, value in options.items()}

    def is_on(key: str, default: str = "0") -> bool:
        return lowered.get(key, default) in _ON

    if provider in ("tensorrt", "nvtensorrtrtx"):
        if is_on("trt_bf16_enable"):
            return "bfloat16"
        return "float16" if is_on("trt_fp16_enable") else "tf32"  # the builder allows TF32 unless told otherwise
    if provider == "qnn":
        backend = lowered.get("backend_type") or lowered.get("backend_path", "htp")
        return "float16" if "htp" in backend and is_on("enable_htp_fp16_precision", default="1") else None
    if provider == "cann":
        keeps_float32 = lowered.get("precision_mode") in ("force_fp32", "must_keep_origin_dtype")
        return None if keeps_float32 else "float16"
    if provider == "openvino":
        is_half = "fp16" in lowered.get("device_type", "") or lowered.get("precision") == "fp16"
        return "float16" if is_half else None
    return None
