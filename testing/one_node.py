"""Models of one recurrent node, written with onnx's own helpers."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ROLES = ["X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"]


def node_model(
    cell,
    *,
    steps=6,
    batch=3,
    width=5,
    hidden=4,
    bias=True,
    lengths=False,
    states=False,
    peepholes=False,
    fed=(),
    computed=False,
    dynamic=False,
    outputs=None,
    opset=14,
    dtype=np.float32,
    **attributes,
):
    """The model and inputs for it. `fed` names the weights that are inputs; `computed` stores W transposed."""
    D = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, random = GATES[cell] * hidden, np.random.default_rng(0)
    shapes = {"W": (D, rows, width), "R": (D, rows, hidden)}
    if bias:
        shapes["B"] = (D, 2 * rows)
    if peepholes:
        shapes["P"] = (D, 3 * hidden)
    weights = {name: (random.uniform(-1.2, 1.2, shape) / hidden**0.5).astype(dtype) for name, shape in shapes.items()}

    T, N = ("time", "batch") if dynamic else (steps, batch)
    finals = ["Y_h", "Y_c"] if cell == "LSTM" else ["Y_h"]
    inputs = {"X": random.normal(size=(steps, batch, width)).astype(dtype)}
    axes = {"X": [T, N, width], "Y": [T, D, N, hidden], "sequence_lens": [N]}
    for final in finals:
        initial = final.replace("Y", "initial")
        axes[final], axes[initial] = [D, N, hidden], [D, N, hidden]
        if states:
            inputs[initial] = random.uniform(-0.8, 0.8, (D, batch, hidden)).astype(dtype)
    if attributes.get("layout"):
        inputs = {name: np.ascontiguousarray(tensor.swapaxes(0, 1)) for name, tensor in inputs.items()}
        axes = {name: [N, *(size for at, size in enumerate(old) if at != len(old) - 2)] for name, old in axes.items()}
        axes["sequence_lens"] = [N]
    if lengths:
        inputs["sequence_lens"] = np.array([steps - 2, steps, 1, *[2] * batch][:batch], np.int32)
    for name in fed:
        inputs[name], axes[name] = weights.pop(name), shapes[name]

    outputs = outputs or ["Y", *finals]
    nodes = [
        helper.make_node(
            cell,
            _positional(ROLES, {*inputs, *weights}),
            _positional(["Y", *finals], outputs),
            "cell",
            hidden_size=hidden,
            **attributes,
        )
    ]
    if computed:
        weights["stored"] = weights.pop("W").swapaxes(1, 2)
        nodes.insert(0, helper.make_node("Transpose", ["stored"], ["W"], perm=[0, 2, 1]))
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "model",
        [
            helper.make_tensor_value_info(name, TensorProto.INT32 if name == "sequence_lens" else kind, axes[name])
            for name in inputs
        ],
        [helper.make_tensor_value_info(name, kind, axes[name]) for name in outputs],
        [numpy_helper.from_array(tensor, name) for name, tensor in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), inputs


def _positional(roles, present):
    names = [role if role in present else "" for role in roles]
    while not names[-1]:
        names.pop()
    return names
