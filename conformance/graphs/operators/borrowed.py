"""`onnx.reference`, for the operators that the table lacks. Import this late: most models need none."""

from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_resize

from conformance.reference.layer import Array


def onnx_reference(model: onnx.ModelProto) -> ReferenceEvaluator:
    """Return `onnx.reference` for a model, with its Resize mended."""
    return ReferenceEvaluator(model, new_ops=[Resize])


class Resize(op_resize.Resize):
    """Rounds the output's size as a runtime does. That is the input's size times a scale, as a float32 product."""

    op_domain = ""

    def _run(self, X: Array, roi: Any = None, scales: Any = None, sizes: Any = None, **attributes: Any) -> Any:  # type: ignore[override]
        if scales is not None and scales.size:
            lengths = np.take(X.shape, attributes.get("axes") or range(X.ndim))
            products = lengths.astype(np.float32) * scales.astype(np.float32)
            exact = products / np.maximum(lengths, 1)
            exact = np.where(exact * lengths < products, np.nextafter(exact, np.inf), exact)
            scales = np.where((products % 1 == 0) & (lengths > 0), exact, scales)
        return super()._run(X, roi, scales, sizes, **attributes)
