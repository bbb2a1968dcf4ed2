"""ONNX's ordinary operators in NumPy. `table` has them all, for the interpreter, the recogniser and the builder.

Each is a function of its inputs, and computes in their types. Attributes are keyword parameters, under ONNX's names.
A function raises NotImplementedError for a form of its operator that it does not have.
"""
