"""ONNX graphs: walk, build, edit, run, and find the cells in them."""
