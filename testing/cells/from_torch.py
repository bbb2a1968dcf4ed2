"""Spellings from torch's two exporters."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn

CELLS = {"rnn": nn.RNNCell, "gru": nn.GRUCell, "lstm": nn.LSTMCell}


def torch_cell(network, side):
    options = {"nonlinearity": network.candidate} if network.cell == "rnn" else {}
    cell = CELLS[network.cell](side.W.shape[1], network.hidden, **options)
    arrays = {"weight_ih": side.W, "weight_hh": side.R, "bias_ih": side.Wb, "bias_hh": side.Rb}
    cell.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return cell


class Stepped(nn.Module):
    """Cells called from a Python loop, which the exporters unroll."""

    def __init__(self, network):
        super().__init__()
        self.network = network
        self.layers = nn.ModuleList(
            nn.ModuleList(torch_cell(network, side) for side in sides) for sides in network.layers
        )

    def forward(self, x, *given):
        network = self.network
        lengths = given[-1] if network.lengths else None
        steps = [x[:, time] for time in range(network.steps)] or [x]
        for cells in self.layers:
            passes = []
            for cell, direction in zip(cells, network.directions, strict=True):
                states = [x.new_zeros(x.shape[0], network.hidden) for _ in network.state_names]
                if network.states:
                    states = list(given[: len(states)])
                shown = {}
                for time in sorted(range(len(steps)), reverse=direction == "b"):
                    new = cell(steps[time], tuple(states)) if len(states) == 2 else [cell(steps[time], states[0])]
                    shown[time] = new[0]
                    if lengths is not None:
                        live = (lengths > time).unsqueeze(1)
                        shown[time] = new[0] * live
                        new = [torch.where(live, after, before) for after, before in zip(new, states, strict=True)]
                    states = list(new)
                passes.append([shown[time] for time in range(len(steps))])
            steps = [torch.cat(parts, 1) for parts in zip(*passes, strict=True)]
        if not network.steps:
            return tuple(states)
        return (torch.stack(steps, 1), *states) if len(network.directions) == 1 else torch.stack(steps, 1)


class Scripted(nn.Module):
    """A scripted GRU, which the older exporter writes as a Loop that fills a sequence."""

    def __init__(self, network):
        super().__init__()
        side = network.layers[0][0]
        self.from_x, self.from_h = nn.Linear(*side.W.shape[::-1]), nn.Linear(*side.R.shape[::-1])
        self.from_x.load_state_dict({"weight": torch.tensor(side.W), "bias": torch.tensor(side.Wb)})
        self.from_h.load_state_dict({"weight": torch.tensor(side.R), "bias": torch.tensor(side.Rb)})

    def forward(self, x: Tensor, h: Tensor):
        shown: list[Tensor] = []
        for time in range(x.size(1)):
            x_r, x_z, x_n = self.from_x(x[:, time]).chunk(3, 1)
            h_r, h_z, h_n = self.from_h(h).chunk(3, 1)
            n = torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
            h = n + torch.sigmoid(x_z + h_z) * (h - n)
            shown.append(h)
        return torch.stack(shown, 1), h


class Plain(nn.Module):
    """nn.RNN, which the dynamo exporter unrolls with its input product hoisted."""

    def __init__(self, network):
        super().__init__()
        both = len(network.directions) == 2
        self.rnn = nn.RNN(network.inputs, network.hidden, network.depth, batch_first=True, bidirectional=both)
        tensors = [
            tensor for sides in network.layers for side in sides for tensor in (side.W, side.R, side.Wb, side.Rb)
        ]
        self.rnn.load_state_dict(dict(zip(self.rnn.state_dict(), map(torch.tensor, tensors), strict=True)))

    def forward(self, x):
        return self.rnn(x)[0]


def exported(network, module="Stepped", dynamo=False, opset=None):
    feed = network.feed()
    arguments = tuple(map(torch.tensor, feed.values()))
    built = globals()[module](network).eval()
    names = [*"y"[: network.steps], *network.state_names]
    if module == "Plain" or len(network.directions) == 2:
        names = ["y"]
    options = {"input_names": list(feed), "output_names": names, "opset_version": opset}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporters warn of their own deprecations
        if dynamo:
            return torch.onnx.export(built, arguments, dynamo=True, verbose=False, **options).model_proto
        axes = {name: {0: "batch"} for name in feed}
        if module == "Scripted":
            built, axes["x"] = torch.jit.script(built), {0: "batch", 1: "time"}
        torch.onnx.export(built, arguments, file := io.BytesIO(), dynamo=False, dynamic_axes=axes, **options)
    return onnx.load_from_string(file.getvalue())
