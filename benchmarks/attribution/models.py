from testing.models import onnx_model

__all__ = ["onnx_model"]
