"""Writes .tflite files with the schema's object API, and runs them on LiteRT. It shares no code with the package."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter


class File:
    """A model under construction. Tensors are numbers, and each call adds to the latest subgraph."""

    def __init__(self):
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.random = np.random.default_rng(0)
        self.subgraph()

    def subgraph(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype="float32", name=None, **fields):
        kind, at = getattr(schema.TensorType, dtype.upper()), len(self.graph.tensors)
        self.graph.tensors.append(schema.TensorT(shape=list(shape), type=kind, name=name or f"t{at}", **fields))
        return at

    def input(self, shape, dtype="float32", name=None):
        self.graph.inputs.append(self.tensor(shape, dtype, name))
        return self.graph.inputs[-1]

    def constant(self, value, dtype=None, **fields):
        value = np.asarray(value)
        value = value.astype(dtype or ("int32" if value.dtype.kind == "i" else "float32"))
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        return self.tensor(value.shape, value.dtype.name, buffer=len(self.model.buffers) - 1, **fields)

    def weight(self, *shape, int8=False, mean=0.0):
        value = self.random.normal(mean, 0.4, shape)
        if not int8:
            return self.constant(value)
        scale = np.abs(value).max() / 127
        parameters = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        return self.constant(np.round(value / scale), "int8", quantization=parameters)

    def op(self, kind, inputs, shape, options=None, dtype="float32", count=None, **fields):
        """Add an operator, and return its output, or `count` of them. `options` names the table of its `fields`."""
        outputs = [self.tensor(shape, dtype) for _ in range(1 if count is None else count)]
        self.add(kind, inputs, outputs, options, **fields)
        return outputs[0] if count is None else outputs

    def add(self, kind, inputs, outputs, options=None, **fields):
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code))
        operator = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs, outputs=outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.graph.operators.append(operator)

    def state(self, *shape):
        return self.tensor(shape, isVariable=True)

    def lstm_weights(self, inputs, units, cifg=False, peepholes=False, int8=False, drift=0.0):
        """Return an LSTM's 17 inputs from its first weight on. With `drift`, c grows from step to step."""
        gates = [not cifg, True, True, True]
        matrices = [self.weight(units, size, int8=int8) if has else -1 for size in (inputs, units) for has in gates]
        looks = [self.weight(units, int8=int8) if peepholes and has else -1 for has in gates[:3]]
        biases = [self.weight(units, mean=drift * (gate < 3)) if has else -1 for gate, has in enumerate(gates)]
        return [*matrices, *looks, *biases, -1, -1]

    def write(self, path, *outputs):
        self.model.subgraphs[0].outputs += outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def on_litert(path, calls):
    """Return LiteRT's outputs by name for each call's input, all in one session."""
    interpreter, answers = Interpreter(str(path)), []
    interpreter.allocate_tensors()
    for x in calls:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        answers.append(
            {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}
        )
    return answers
