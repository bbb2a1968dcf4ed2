"""`--against` accounts for every trained tensor on both sides, and pairs modules by name."""

import copy

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from torch import nn

import conformance
from conformance.errors import InputError
from tests.diagnosis.models import export

TOKENS = torch.zeros(2, 7, dtype=torch.long)
X = torch.zeros(7, 2, 6)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.act = nn.Embedding(11, 4), nn.PReLU()
        self.conv, self.bn = nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4)
        self.up, self.up_bn = nn.ConvTranspose1d(4, 6, 2, groups=2, bias=False), nn.BatchNorm1d(6, eps=1e-3)
        self.rnn, self.h0 = nn.GRU(6, 5, 2, batch_first=True), nn.Parameter(torch.randn(2, 1, 5))
        self.norm, self.fresh, self.mix = nn.LayerNorm(5), nn.LayerNorm(5), nn.Linear(5, 5)
        self.policy, self.value, self.last_bn = nn.Linear(5, 3), nn.Linear(5, 3), nn.BatchNorm1d(3)
        self.register_buffer("mean", torch.randn(4))
        self.register_buffer("var", torch.rand(4) + 0.5)
        for layer in (self.bn, self.up_bn, self.last_bn, self.norm):
            for tensor in layer.state_dict().values():
                if tensor.ndim:
                    tensor.uniform_(0.5, 1.5)

    def forward(self, tokens):
        x = ((self.embed(tokens) - self.mean) / (self.var + 1e-8).sqrt()).transpose(1, 2)
        x = self.up_bn(self.up(self.act(self.bn(self.conv(x))))).transpose(1, 2)
        y = self.rnn(x, self.h0.expand(2, len(x), 5).contiguous())[0]
        y = self.fresh(self.mix(self.norm(y)))
        return self.last_bn(self.policy(y[:, -1])), self.value(y)


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.head = nn.GRU(6, 6), nn.GRU(6, 6), nn.Linear(6, 8)

    def forward(self, x):
        return self.head(self.decoder(self.encoder(x)[0])[0])


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.GRUCell(6, 6), nn.GRUCell(6, 6)

    def forward(self, x, h, g):
        return self.encoder(x, h), self.decoder(x, g)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def against(model, source, **options):
    source = source.state_dict() if isinstance(source, nn.Module) else source
    return conformance.diagnose(model, against=source, seconds=0.5, **options)


def changed(module, change):
    other = copy.deepcopy(module)
    with torch.no_grad():
        change(other)
    return other


def exchange(first, second):
    def change(module):
        module._modules[first], module._modules[second] = module._modules[second], module._modules[first]

    return change


def nameless(model):
    graph = model.graph
    values = [tensor.name for tensor in graph.initializer] + [name for node in graph.node for name in node.output]
    names = {name: f"val_{number}" for number, name in enumerate(values) if name}
    for value in (*graph.initializer, *graph.output):
        value.name = names[value.name]
    for node in graph.node:
        node.name = ""
        for ports in (node.input, node.output):
            ports[:] = [names.get(name, name) for name in ports]
    return model


@pytest.mark.parametrize(
    "made",
    [
        lambda module: export(module, TOKENS),
        lambda module: export(module, TOKENS, do_constant_folding=False),
        lambda module: export(copy.deepcopy(module).half(), TOKENS),
        lambda module: torch.onnx.export(module.eval(), (TOKENS,), dynamo=True, verbose=False).model_proto,
    ],
    ids=["traced", "unfolded", "float16", "dynamo"],
)
def test_a_sound_export_matches(made):
    module = Everything()
    result = against(made(module), module)
    assert result.verdict == "match", str(result)


def test_without_names_every_tensor_is_found_and_only_the_two_heads_are_in_doubt():
    module = Everything()
    assert against(nameless(export(module, TOKENS)), module).diagnosis.doubts == ("parallel-branches",)


FAULTS = {
    "value.weight": lambda module: module.value.weight.normal_(),
    "mean": lambda module: module.mean.zero_(),
    "var": lambda module: module.var.copy_(torch.tensor([2.0, 0.1, 3.0, 0.2])),
    "embed.weight": lambda module: module.embed.weight[3, 1].add_(1e-4),
    "mix.weight": lambda module: module.mix.weight.copy_(module.mix.weight.T.clone()),
    "policy.weight": exchange("policy", "value"),
    "norm.weight": exchange("norm", "fresh"),
    "conv.weight": lambda module: module.bn.reset_running_stats(),
    "act.weight": lambda module: module.act.weight.fill_(0.1),
    "h0": lambda module: module.h0.copy_(module.h0.flip(0)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_tensor_with_other_values_is_a_fault_that_no_tolerance_accepts(name):
    module = Everything()
    result = against(export(changed(module, FAULTS[name]), TOKENS), module, tolerance=10.0)
    assert (result.verdict, result.conforms) == ("unexplained", False), str(result)
    assert f"wrong: {name} of" in str(result)


def test_the_source_may_be_a_model():
    module = Everything()
    source = export(module, TOKENS, do_constant_folding=False)
    result = against(export(module, TOKENS), source)
    assert result.verdict == "match", str(result)
    assert against(export(changed(module, FAULTS["policy.weight"]), TOKENS), source).verdict == "unexplained"


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head, self.squash = nn.GRU(6, 5), nn.Linear(5, 3), nn.Softmax(-1)

    def forward(self, x):
        return self.squash(self.head(self.rnn(x)[0]))


@pytest.mark.parametrize("names", [{}, {"input_names": ["frames"], "output_names": ["scores"]}])
def test_two_models_with_equal_weights_are_run_as_well(names):
    module = Classifier()
    source = export(module, X)
    assert against(export(module, X, **names), source).verdict == "match"
    module.squash = nn.Identity()
    assert against(export(module, X, **names), source).verdict == "unexplained"
    assert against(export(module, X, **names), source, modules=["rnn", "head"]).verdict == "match"


def quantised(model, folder):
    onnx.save(model, folder / "float.onnx")
    quantize_dynamic(folder / "float.onnx", folder / "int8.onnx")
    return folder / "int8.onnx"


FLOAT_AND_QUANTISED = pytest.mark.parametrize(
    "prepare", [lambda model, folder: model, quantised], ids=["float", "quantised"]
)


@FLOAT_AND_QUANTISED
def test_an_array_that_only_the_source_takes_is_not_passed_over(prepare, tmp_path):
    model = export(Classifier(), X, input_names=["x"])
    source = copy.deepcopy(model)
    bias = next(tensor for tensor in source.graph.initializer if tensor.name == "head.bias")
    source.graph.input.append(helper.make_tensor_value_info(bias.name, bias.data_type, bias.dims))
    inputs = {"x": torch.randn_like(X)}
    assert against(prepare(model, tmp_path), source, inputs=inputs).verdict in ("match", "precision")
    result = against(prepare(model, tmp_path), source, inputs=inputs | {"head.bias": torch.ones(3)})
    assert result.verdict == "inconclusive"
    assert "The source takes head.bias" in str(result)


@FLOAT_AND_QUANTISED
def test_inputs_that_show_nothing_settle_no_doubt(prepare, tmp_path):
    module = Branches(nn.GRU)
    for name, parameter in module.named_parameters():
        if "bias" in name:
            parameter.data.zero_()
    source = nameless(export(module, X))
    exchanged = nameless(export(changed(module, exchange("left", "right")), X))
    assert against(prepare(exchanged, tmp_path), source, inputs=X).verdict == "inconclusive"


def test_a_model_and_its_half_precision_copy_agree_either_way():
    module = Classifier()
    full, half = export(module, X), export(copy.deepcopy(module).half(), X.half())
    assert against(half, full).verdict == "match"
    assert against(full, half).verdict == "match"


def test_a_tensor_on_one_side_only_is_a_doubt_that_module_settles():
    module = Pair()
    model, state = export(module, X), module.state_dict()
    more = state | {"critic.weight": torch.randn(1, 6)}
    fewer = {key: tensor for key, tensor in state.items() if not key.startswith("head")}
    for source, name in ((more, "critic.weight"), (fewer, "head.bias")):
        result = against(model, source)
        assert result.verdict == "inconclusive"
        assert name in str(result)
        assert against(model, source, modules=["encoder"]).verdict == "match"
    assert against(model, more, modules=["encoder", "decoder", "head"]).verdict == "match"
    assert against(model, Pair().state_dict() | fewer, modules=["encoder", "head"]).verdict == "unexplained"
    with pytest.raises(InputError, match="haed"):
        against(model, more, modules=["encoder", "haed"])


def test_a_constant_that_no_output_depends_on_accounts_for_nothing():
    module = Pair()
    model = export(module, X)
    model.graph.output[0].name = model.graph.node[-1].input[1]  # before the head's bias is added
    assert "the source's head.bias" in str(against(model, module))


@pytest.mark.parametrize(("kind", "inputs"), [(Pair, [X]), (Cells, [X[0], X[1], X[2]])])
def test_a_node_with_another_modules_weights_is_named(kind, inputs):
    module = kind()
    assert against(export(module, *inputs), module).verdict == "match"
    result = against(export(changed(module, exchange("encoder", "decoder")), *inputs), module)
    assert result.verdict == "unexplained"
    assert "holds the weights of the source's decoder" in str(result)


def test_without_names_layers_have_to_run_in_the_order_of_the_file():
    module = Pair()
    assert against(nameless(export(module, X)), module).verdict == "match"
    exchanged = nameless(export(changed(module, exchange("encoder", "decoder")), X))
    assert against(exchanged, module).verdict == "inconclusive"


class Branches(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn, self.left, self.right = nn.GRU(6, 5), kind(5, 4), kind(5, 4)

    def forward(self, x):
        y = self.rnn(x)[0]
        return self.left(y)[0], self.right(y)[0]


@pytest.mark.parametrize("kind", [nn.GRU, nn.Linear])
def test_without_names_parallel_branches_of_one_shape_may_be_exchanged(kind):
    module = Branches(kind)
    assert against(export(module, X), module).verdict == "match"
    result = against(nameless(export(changed(module, exchange("left", "right")), X)), module)
    assert (result.verdict, result.diagnosis.doubts) == ("inconclusive", ("parallel-branches",))


def test_batch_norms_that_are_folded_into_each_others_layers_do_not_pass():
    class Blocks(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1, self.bn1 = nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2)
            self.conv2, self.bn2, self.rnn = nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.GRU(6, 3)

        def forward(self, x):
            return self.rnn(self.bn2(self.conv2(self.bn1(self.conv1(x)))))[0]

    module = Blocks()
    module(torch.randn(7, 2, 6))  # moves the running statistics
    assert against(export(module, X), module).verdict == "match"
    assert against(export(changed(module, exchange("bn1", "bn2")), X), module).verdict == "inconclusive"


def test_nothing_is_repaired_while_another_tensor_differs(tmp_path):
    module = Pair()
    model = export(changed(module, lambda other: other.head.bias.normal_()), X)
    node = next(node for node in model.graph.node if node.op_type == "GRU")
    next(attribute for attribute in node.attribute if attribute.name == "linear_before_reset").i = 0
    without_bias = {key: tensor for key, tensor in module.state_dict().items() if key != "head.bias"}
    for source in (module, without_bias):
        assert "Nothing was written" in str(against(model, source, fix=tmp_path / "fixed.onnx"))
    assert not list(tmp_path.iterdir())


def test_keras_kernels_and_a_batch_norm_as_mul_and_add():
    random = np.random.default_rng(0)
    shapes = {"conv1d/kernel": (3, 3, 3), "simple_rnn/kernel": (3, 4), "simple_rnn/recurrent_kernel": (4, 4)}
    shapes |= {f"bn/{name}": (3,) for name in ("gamma", "beta", "moving_mean", "moving_variance")}
    source = {key: random.uniform(0.1, 0.5, shape).astype(np.float32) for key, shape in shapes.items()}
    kernel, W, R, gamma, beta, mean, variance = source.values()
    scale = gamma / np.sqrt(variance + np.float32(1e-3))

    def model(kernel):
        constants = {"k": kernel, "s": scale[:, None], "b": (beta - mean * scale)[:, None], "W": W.T[None]}
        nodes = [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
            for name, array in (constants | {"R": R.T[None]}).items()
        ]
        nodes += [
            helper.make_node("Conv", ["x", "k"], ["convolved"]),
            helper.make_node("Mul", ["convolved", "s"], ["scaled"]),
            helper.make_node("Add", ["scaled", "b"], ["shifted"]),
            helper.make_node("Transpose", ["shifted"], ["steps"], perm=[2, 0, 1]),
            helper.make_node("RNN", ["steps", "W", "R"], ["y"], hidden_size=4),
        ]
        x, y = (
            helper.make_tensor_value_info(name, 1, shape) for name, shape in (("x", [1, 3, 8]), ("y", [6, 1, 1, 4]))
        )
        return helper.make_model(helper.make_graph(nodes, "keras", [x], [y]))

    assert against(model(kernel.transpose(2, 1, 0)), source, convention="keras").verdict == "match"
    assert against(model(kernel), source, convention="keras").verdict == "unexplained"


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(6, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def test_a_quantised_head_is_compared_with_float_weights(tmp_path):
    module = Head()
    assert against(quantised(export(module, X), tmp_path), module).verdict == "precision"
    other = changed(module, lambda other: other.head.reset_parameters())
    result = against(quantised(export(other, X), tmp_path), module)
    assert result.verdict == "unexplained"
    assert "head.weight" in str(result)


@FLOAT_AND_QUANTISED
def test_heads_without_biases_that_are_exchanged(prepare, tmp_path):
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.key, self.value = nn.LSTM(6, 8), nn.Linear(8, 4, bias=False), nn.Linear(8, 4, bias=False)

        def forward(self, x):
            y = self.rnn(x)[0]
            return self.key(y).exp(), self.value(y).exp()

    module = Attending()
    assert against(prepare(export(module, X), tmp_path), module).verdict in ("match", "precision")
    result = against(prepare(export(changed(module, exchange("key", "value")), X), tmp_path), module)
    assert "the source's key.weight in its place" in str(result)


def test_a_quantised_model_with_other_outputs_than_its_source_does_not_pass(tmp_path):
    module = Head()
    model = quantised(export(module, X, output_names=["scores"]), tmp_path)
    source = export(module, X, output_names=["logits"])
    assert against(model, source).verdict == "precision"
    source.graph.output.append(source.graph.input[0])
    assert against(model, source).verdict == "inconclusive"


def test_a_quantised_models_integer_outputs_are_compared(tmp_path):
    class Labels(Head):
        offset = 0

        def forward(self, x):
            scores = super().forward(x)
            return scores, scores.argmax(-1) + self.offset

    module, names = Labels(), {"input_names": ["x"], "output_names": ["scores", "labels"]}
    source = export(module, X, **names)
    module.offset = 1
    assert against(quantised(export(module, X, **names), tmp_path), source).verdict == "unexplained"
