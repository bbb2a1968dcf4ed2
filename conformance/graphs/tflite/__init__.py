"""Reads a LiteRT (TensorFlow Lite) file as the ONNX model that computes the same. `translation` is the way in."""
