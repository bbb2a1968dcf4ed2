"""The translation of .tflite files, held against LiteRT's own interpreter."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import conformance
from conformance.cli import main
from conformance.errors import InputError
from conformance.files import limits
from conformance.graphs.interpreting.interpreter import run_as_written
from conformance.graphs.tflite.translation import read_tflite

pytest.importorskip("ai_edge_litert")
from testing.tflite_files import File, on_litert, schema

N, T, I, H = 2, 7, 3, 4  # noqa: E741
RELU, RELU6, TANH = 1, 3, 4


def fused(path, cell="LSTM", sides=1, steps=T, weights=None, change=None, **options):
    """Write a model of one fused operator, and return it with an input."""
    file, weights = File(), weights or {}
    options = {"fusedActivationFunction": TANH, "timeMajor": False} | options
    shape = (steps, N) if options["timeMajor"] else (N, steps)
    inputs = [file.input((*shape, I), name="x")]
    if cell == "LSTM":
        inputs += [index for _ in range(sides) for index in file.lstm_weights(I, H, **weights)]
        inputs += [file.state(N, H) for _ in range(2 * sides)] + [-1] * (4 if sides == 1 else 9)
        table = "UnidirectionalSequenceLSTM" if sides == 1 else "BidirectionalSequenceLSTM"
    else:
        for _ in range(sides):
            inputs += [file.weight(H, I, **weights), file.weight(H, H, **weights), file.weight(H), file.state(N, H)]
        inputs += [-1] * 3 * (sides - 1)
        table = "SequenceRNN" if sides == 1 else "BidirectionalSequenceRNN"
    if change:
        change(file, inputs)
    count, kind = (
        1 if options.get("mergeOutputs") else sides,
        f"{'UNI' if sides == 1 else 'BI'}DIRECTIONAL_SEQUENCE_{cell}",
    )
    outputs = file.op(kind, inputs, (*shape, H * sides // count), table, count=count, **options)
    return file.write(path, *outputs), example(*shape, I)


def example(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def assert_like_litert(path, x):
    model = read_tflite(path)
    (expected,), found = on_litert(path, [x]), run_as_written(model, {model.graph.input[0].name: x})
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-5, strict=True)
    return expected


def names(result):
    return [cause.change for cause in result.causes]


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


FUSED = {
    "plain": {},
    "time first": {"timeMajor": True},
    "relu": {"fusedActivationFunction": RELU},
    "cifg": {"weights": {"cifg": True, "peepholes": True}},
    "clamped": {"cellClip": 0.3},
    "clamped with peepholes": {"cellClip": 0.3, "weights": {"peepholes": True}},
    "clamped relu": {"cellClip": 0.2, "fusedActivationFunction": RELU, "weights": {"peepholes": True}},
    "both ways": {"sides": 2, "weights": {"peepholes": True}},
    "both ways, merged and clamped": {"sides": 2, "mergeOutputs": True, "cellClip": 0.3, "timeMajor": True},
    "rnn": {"cell": "RNN", "fusedActivationFunction": RELU},
    "rnn both ways": {"cell": "RNN", "sides": 2, "mergeOutputs": True},
}


@pytest.mark.parametrize("options", FUSED.values(), ids=FUSED)
def test_fused_operators_match_litert(tmp_path, options):
    path, x = fused(tmp_path / "m.tflite", **options)
    assert conformance.diagnose(path, inputs=x, outputs=assert_like_litert(path, x)).verdict == "match"


@pytest.mark.parametrize(
    "options",
    [{"asymmetricQuantizeInputs": True, "cellClip": 10.0}, {"sides": 2}, {"cellClip": 0.3}, {"cell": "RNN"}],
    ids=str,
)
def test_int8_weights_differ_by_rounding_alone(tmp_path, options):
    path, x = fused(tmp_path / "m.tflite", weights={"int8": True}, **options)
    result = conformance.diagnose(path, inputs=x, outputs=on_litert(path, [x])[0])
    assert result.verdict == "precision"
    assert result.diagnosis.error < 0.03


def swap_i_and_f(file, inputs):
    for at in (1, 5, 12):
        inputs[at], inputs[at + 1] = inputs[at + 1], inputs[at]


def test_a_ports_fault_is_named_and_the_repair_is_onnx(tmp_path):
    path, x = fused(tmp_path / "m.tflite", cellClip=10.0)
    (y,) = on_litert(fused(tmp_path / "port.tflite", change=swap_i_and_f)[0], [x])
    with pytest.raises(InputError, match=r"ends in \.onnx"):
        conformance.diagnose(path, inputs=x, outputs=y, fix=tmp_path / "fixed.tflite")
    result = conformance.diagnose(path, inputs=x, outputs=y, fix=tmp_path / "fixed.onnx")
    assert [(cause.kind, cause.stored, cause.read_as) for cause in result.causes] == [("gate-order", "ifgo", "figo")]
    assert not onnx.load(result.fixed).metadata_props
    assert conformance.diagnose(result.fixed, inputs=x, outputs=y).verdict == "match"
    assert not (tmp_path / "fixed.tflite").exists()


def test_outputs_that_lack_the_clamp(tmp_path):
    path, x = fused(tmp_path / "m.tflite", cellClip=1.0, weights={"drift": 1.5})
    (y,) = on_litert(fused(tmp_path / "source.tflite", weights={"drift": 1.5})[0], [x])
    result = conformance.diagnose(path, inputs=x, outputs=y, fix=tmp_path / "fixed.onnx")
    assert (result.verdict, names(result)) == ("explained", ["clip.cell-clamp-ignored"])
    assert conformance.diagnose(result.fixed, inputs=x, outputs=y).verdict == "match"


def test_against_a_source(tmp_path):
    path, x = fused(tmp_path / "m.tflite", cellClip=1.0, weights={"drift": 1.5})
    same = fused(tmp_path / "same.tflite", weights={"drift": 1.5})[0]
    other = fused(tmp_path / "other.tflite", weights={"drift": 1.5}, change=swap_i_and_f)[0]
    assert [cause.kind for cause in conformance.diagnose(path, against=other).causes] == ["gate-order"]
    assert conformance.diagnose(path, against=path).verdict == "match"
    assert names(conformance.diagnose(path, against=same, inputs=x)) == ["clip.cell-clamp-ignored"]


def test_a_stream_carries_the_state_that_litert_keeps(tmp_path):
    path, calls = fused(tmp_path / "m.tflite", steps=2, cellClip=10.0)[0], example(6, N, 2, I)
    kept, reset = on_litert(path, calls), [on_litert(path, [x])[0] for x in calls]
    results = [
        conformance.diagnose(
            path, inputs={"x": calls}, outputs={key: np.stack([y[key] for y in log]) for key in log[0]}, stream=True
        )
        for log in (kept, reset)
    ]
    assert results[0].verdict == "match"
    assert [cause.kind for cause in results[1].causes] == ["state"]


def rnn_step(file, x, h, int8=False):
    parts = [
        file.op("FULLY_CONNECTED", [v, file.weight(H, size, int8=int8), file.weight(H)], (N, H), "FullyConnected")
        for v, size in ((x, I), (h, H))
    ]
    return file.op("TANH", [file.op("ADD", parts, (N, H), "Add")], (N, H))


def test_a_stream_carries_a_variable(tmp_path):
    file = File()
    x = file.input((N, I), name="x")
    file.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = file.op("VAR_HANDLE", [], (), "VarHandle", "resource", sharedName="h")
    h = rnn_step(file, x, file.op("READ_VARIABLE", [handle], (N, H)))
    file.add("ASSIGN_VARIABLE", [handle, h], [])
    file.subgraph()
    handle = file.op("VAR_HANDLE", [], (), "VarHandle", "resource", sharedName="h")
    file.add("ASSIGN_VARIABLE", [handle, file.constant(np.zeros((N, H)))], [])
    path, calls = file.write(tmp_path / "m.tflite", h), example(6, N, I)
    assert_like_litert(path, calls[0])
    log = {f"t{h}": np.stack([y[f"t{h}"] for y in on_litert(path, calls)])}
    assert conformance.diagnose(path, inputs={"x": calls}, outputs=log, stream=True).verdict == "match"
    assert "reset_all_variables" in run("inspect", path).output


def looped(path, int8=False):
    """Write an RNN in a WHILE loop, which puts each step's h in its place as TensorFlow's converter does."""
    file = File()
    carried = [((), "int32"), ((T, N, H), "float32"), ((N, H), "float32"), ((T, N, I), "float32")]
    first = [file.constant(0), file.constant(np.zeros((T, N, H))), file.constant(np.zeros((N, H)))]
    finals = [file.tensor(*port) for port in carried]
    file.add("WHILE", [*first, file.input((T, N, I))], finals, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    file.subgraph()
    t, *_ = (file.input(*port) for port in carried)
    file.graph.outputs = [file.op("LESS", [t, file.constant(T)], (), dtype="bool")]
    file.subgraph()
    t, Y, h, X = (file.input(*port) for port in carried)
    h = rnn_step(file, file.op("GATHER", [X, t], (N, I), "Gather"), h, int8)
    following = file.op("ADD", [t, file.constant(1)], (), "Add", "int32")
    size, start = (
        file.op("PACK", [at, *map(file.constant, rest)], (3,), "Pack", "int32", valuesCount=3)
        for at, rest in ((t, (-1, -1)), (following, (0, 0)))
    )
    before = file.op("SLICE", [Y, file.constant([0, 0, 0]), size], (1, N, H))
    after = file.op("SLICE", [Y, start, file.constant([-1, -1, -1])], (1, N, H))
    for part in (before, after):
        file.graph.tensors[part].shapeSignature = [-1, N, H]
    step = file.op("RESHAPE", [h, file.constant([1, N, H])], (1, N, H))
    file.graph.outputs = [following, file.op("CONCATENATION", [before, step, after], (T, N, H), "Concatenation"), h, X]
    return file.write(path, finals[1]), example(T, N, I)


@pytest.mark.parametrize("int8", [False, True])
def test_a_while_loop_is_a_layer(tmp_path, int8):
    path, x = looped(tmp_path / "m.tflite", int8)
    result = conformance.diagnose(path, inputs=x, outputs=on_litert(path, [x])[0])
    assert result.verdict == ("precision" if int8 else "match")
    assert "written out in a WHILE loop; 3 inputs, 4 units, forward" in run("inspect", path).output


SHAPE = (2, 5, 4, 3)
UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ROUND SIGN"
UNARY += " SIN SQUARE TANH ZEROS_LIKE"
WINDOW = {"strideH": 2, "strideW": 1}
POOL = {"filterHeight": 2, "filterWidth": 3} | WINDOW
BOUNDS = [[1, -1, 0, 2], [2, 0, 3, 0], [1, 1, 2, -1]]
# The operator, its constant inputs (a tuple is the shape of a weight), its table of options, and those.
ORDINARY = [
    *((kind, [], None, {}) for kind in UNARY.split()),
    *((kind, [(3,)], None, {}) for kind in ("MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE")),
    *((kind.upper(), [(3,)], kind, {"fusedActivationFunction": RELU}) for kind in ("Add", "Sub", "Mul", "Div")),
    *((kind, [[1, -1]], "Reducer", {}) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")),
    ("AVERAGE_POOL_2D", [], "Pool2D", POOL),
    ("MAX_POOL_2D", [], "Pool2D", POOL | {"padding": 1}),
    ("BATCH_MATMUL", [(2, 4)], "BatchMatMul", {"adjX": True, "adjY": True}),
    ("CONV_2D", [(4, 2, 3, 3), (4,)], "Conv2D", WINDOW | {"fusedActivationFunction": RELU6}),
    ("CONV_2D", [(4, 2, 2, 3), (4,)], "Conv2D", {"strideH": 1, "strideW": 1, "dilationHFactor": 3}),
    ("DEPTHWISE_CONV_2D", [(1, 2, 3, 6), (6,)], "DepthwiseConv2D", WINDOW | {"depthMultiplier": 2}),
    ("EXPAND_DIMS", [-1], None, {}),
    ("FULLY_CONNECTED", [(2, 3), (2,)], "FullyConnected", {"keepNumDims": True}),
    ("FULLY_CONNECTED", [(2, 12), (2,)], "FullyConnected", {}),
    ("GELU", [], "Gelu", {"approximate": True}),
    ("L2_NORMALIZATION", [], "L2Norm", {}),
    ("LEAKY_RELU", [], "LeakyRelu", {"alpha": 0.25}),
    ("PADV2", [[[0, 0], [2, 1], [0, 3], [0, 0]], 1.5], None, {}),
    ("REVERSE_V2", [[1]], None, {}),
    ("SOFTMAX", [], "Softmax", {"beta": 0.5}),
    ("STRIDED_SLICE", BOUNDS, "StridedSlice", {"shrinkAxisMask": 2, "endMask": 8}),
    ("STRIDED_SLICE", BOUNDS, "StridedSlice", {"beginMask": 9, "newAxisMask": 2}),
    (
        "STRIDED_SLICE",
        [[0, 0, -1], [0, 0, 0], [1, 1, 1]],
        "StridedSlice",
        {"ellipsisMask": 1, "newAxisMask": 2, "shrinkAxisMask": 4},
    ),
    ("TILE", [[1, 2, 1, 2]], None, {}),
    ("TRANSPOSE", [[2, 0, 3, 1]], None, {}),
]


@pytest.mark.parametrize(("kind", "constants", "table", "options"), ORDINARY, ids=[row[0] for row in ORDINARY])
def test_ordinary_operators_match_litert(tmp_path, kind, constants, table, options):
    file = File()
    inputs = [file.input(SHAPE), *(file.weight(*c) if isinstance(c, tuple) else file.constant(c) for c in constants)]
    path = file.write(tmp_path / "m.tflite", file.op(kind, inputs, SHAPE, table, **options))
    assert_like_litert(path, example(*SHAPE))


def test_an_int8_embedding_is_no_integer_activation(tmp_path):
    file = File()
    table = file.weight(9, H, int8=True)
    rows = file.op("GATHER", [table, file.input((T,), "int32")], (T, H), "Gather", "int8")
    file.graph.tensors[rows].quantization = file.graph.tensors[table].quantization
    path = file.write(tmp_path / "m.tflite", file.op("DEQUANTIZE", [rows], (T, H)))
    assert_like_litert(path, np.arange(T, dtype=np.int32))


def test_float16_weights_differ_from_their_source_by_rounding(tmp_path):
    def halved(file, inputs):
        for at, index in enumerate(inputs):
            if index >= 0 and (tensor := file.graph.tensors[index]).buffer:
                values = file.model.buffers[tensor.buffer].data.view(np.float32).reshape(tensor.shape)
                inputs[at] = file.op("DEQUANTIZE", [file.constant(values, "float16")], tensor.shape)

    path, x = fused(tmp_path / "m.tflite", change=halved)
    assert_like_litert(path, x)
    assert conformance.diagnose(path, against=fused(tmp_path / "source.tflite")[0]).verdict == "precision"


def test_inspect_warns_of_the_clamp_and_the_state(tmp_path):
    path = fused(tmp_path / "model.bin", cellClip=10.0, weights={"peepholes": True})[0]
    result = run("inspect", path, "--json", tmp_path / "m.json")
    for words in ("fused LiteRT operator", "i,f,g,o", "peepholes", "clamped to ±10", "reset_all_variables"):
        assert words in result.output
    assert "onnxruntime" not in result.output
    assert len(json.loads((tmp_path / "m.json").read_text())["notes"]) == 2


@pytest.mark.parametrize("options", [{}, {"stream": True, "sizes": {"calls": 20}}], ids=str)
def test_litert_runs_the_file_itself(tmp_path, monkeypatch, options):
    monkeypatch.setenv("CONFORMANCE_ONNX2TF", str(tmp_path / "no-converter"))
    result = conformance.diagnose(fused(tmp_path / "m.tflite", weights={"cifg": True})[0], **options)
    assert (result.verdict, result.runtime) == ("match", "litert (cpu)")


def test_a_project_holds_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", fused(tmp_path / "kws.tflite", cellClip=0.5)[1])
    for words in (
        ["add", "kws.tflite", "--inputs", "x.npy"],
        ["regenerate-golden"],
        ["run", "--runtime", "litert", "--runtime", "onnxruntime"],
    ):
        result = run(*words)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize(("place", "words"), [(16, "a projection"), (21, "layer normalisation")])
def test_what_onnx_lacks_is_refused_by_name(tmp_path, place, words):
    path = fused(tmp_path / "m.tflite", change=lambda file, inputs: inputs.__setitem__(place, file.weight(H, H)))[0]
    with pytest.raises(InputError, match=f"UNIDIRECTIONAL_SEQUENCE_LSTM has {words}"):
        read_tflite(path)


def test_unknown_operators_and_integer_activations_are_refused_by_name(tmp_path):
    file = File()
    y = file.op("CUSTOM", [file.op("SVDF", [file.input((2,))], (2,))], (2,))
    file.model.operatorCodes[-1].customCode = "MyCell"
    with pytest.raises(InputError, match="MyCell, SVDF"):
        read_tflite(file.write(tmp_path / "m.tflite", y))
    file = File()
    y = file.op("TANH", [file.input((2,), "int8")], (2,), dtype="int8")
    file.graph.tensors[y].quantization = schema.QuantizationParametersT(scale=[0.1], zeroPoint=[0])
    with pytest.raises(InputError, match="activations are quantised"):
        read_tflite(file.write(tmp_path / "m.tflite", y))


def test_a_damaged_file_gets_a_message(tmp_path):
    random = np.random.default_rng(0)
    for path in (looped(tmp_path / "a.tflite")[0], fused(tmp_path / "b.tflite", cellClip=1.0)[0]):
        whole = np.frombuffer(path.read_bytes(), np.uint8)
        for length in (3, 8, 100, len(whole) // 2):
            path.write_bytes(whole[:length].tobytes())
            with pytest.raises(InputError, match=r"damaged|named like"):
                read_tflite(path)
        for _ in range(25):
            damaged = whole.copy()
            damaged[random.integers(8, len(whole), 2)] = random.integers(256, size=2)
            path.write_bytes(damaged.tobytes())
            result = run("inspect", path)
            assert result.exit_code in (0, 2), repr(result.exception)


def test_limits_hold(tmp_path, monkeypatch):
    file = File()
    x = file.input((2,))
    file.add("WHILE", [x], [file.tensor((2,))], "While")  # its body is the graph itself
    with pytest.raises(InputError, match="nested deeper"):
        read_tflite(file.write(tmp_path / "m.tflite", 1))
    file = File()
    with pytest.raises(InputError, match="over the limit"):
        read_tflite(file.write(tmp_path / "m.tflite", file.input((2**20, 2**20))))
    monkeypatch.setattr(limits, "ENTRIES", 10)
    with pytest.raises(InputError, match="entries"):
        read_tflite(fused(tmp_path / "m.tflite")[0])
