"""ONNX graphs: build, export, walk and rewrite."""
