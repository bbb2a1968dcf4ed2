"""Small torch modules and their exports, for the tests of `diagnose`."""

import copy
import io

import onnx
import onnxruntime
import torch


def export(module, *arguments, **options):
    torch.onnx.export(module.eval(), arguments, written := io.BytesIO(), dynamo=False, **options)
    return onnx.load_from_string(written.getvalue())


def cpu_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class Tagger(torch.nn.Module):
    """`finish` turns the logits and the tokens into the output."""

    def __init__(self, finish=lambda logits, tokens: logits):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.finish = torch.nn.Embedding(20, 6), finish
        self.lstm, self.head = torch.nn.LSTM(6, 4, bidirectional=True, batch_first=True), torch.nn.Linear(8, 3)

    def forward(self, tokens):
        return self.finish(self.head(self.lstm(self.embedding(tokens))[0]), tokens)


def tokens():
    drawn = torch.randint(1, 20, (4, 7), generator=torch.Generator().manual_seed(0))
    drawn[1, 5:] = drawn[3, 3:] = 0
    return drawn


def with_gates_swapped(tagger):
    tagger = copy.deepcopy(tagger)
    for weight in tagger.lstm.parameters():
        weight.data = weight.data.view(4, 4, -1)[[0, 1, 3, 2]].reshape(weight.shape)
    return tagger


def changes(result):
    return [cause.change for cause in result.causes]


class Regressor(torch.nn.Module):
    """One recurrent layer and a dense head, whose bias is raised by `offset`. `between` are further layers."""

    WIDTH = 4

    def __init__(self, cell="GRU", hidden=8, offset=0.0, seed=0, outputs=3, **between):
        super().__init__()
        torch.manual_seed(seed)
        self.rnn, self.between = getattr(torch.nn, cell)(self.WIDTH, hidden), torch.nn.ModuleDict(between)
        self.head = torch.nn.Linear(hidden, outputs)
        self.head.bias.data += torch.as_tensor(offset)

    def forward(self, x, order=None):
        y = self.rnn(x)[0]
        for name in self.between if order is None else order:
            y = torch.tanh(self.between[name](y)) if name.startswith("fc") else self.between[name](y)
        return self.head(y)
