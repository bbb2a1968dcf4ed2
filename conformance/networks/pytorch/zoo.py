"""Small realistic models, each a sequence of named layers around a recurrent one."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from conformance.networks.pytorch.recurrent import to_torch
from conformance.reference.layer import Array, Tensors

Stages = dict[str, nn.Module]
_WORDS = 7  # fewer than a batch has tokens, so indices repeat


class Staged(nn.Module):
    def __init__(self, stages: Stages) -> None:
        super().__init__()
        self.stages, self.shows_layers = nn.ModuleDict(stages), False

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        values = [inputs[0]]
        for stage in self.stages.values():
            values.append(stage(values[-1]))
        return tuple(values[1:] if self.shows_layers else values[-1:])


class _Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class _Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNN | nn.GRU | nn.LSTM], width: int, size: int, both: bool = False) -> None:
        super().__init__()
        self.core = kind(width, size, batch_first=True, bidirectional=both)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.core(x)[0]
        return y


class _Parallel(nn.Module):
    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], dim=1)


class _Bilinear(nn.Module):
    """Scores the first step against the last."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.form = nn.Bilinear(width, width, size)

    def forward(self, x: Tensor) -> Tensor:
        first, last = x[:, 0], x[:, -1]
        if torch.onnx.is_in_onnx_export():  # the torchscript exporter has no rule for aten::bilinear
            return (torch.matmul(first, self.form.weight) * last).sum(dim=2).T + self.form.bias
        scores: Tensor = self.form(first, last)
        return scores


def _tagger() -> Stages:
    return {
        "embedding": nn.Embedding(_WORDS, 6),
        "dropout": nn.Dropout(0.5),
        "lstm": _Recurrent(nn.LSTM, 6, 5, both=True),
        "layer_norm": nn.LayerNorm(10),
        "dense": nn.Linear(10, 8),
        "selu": nn.SELU(),
        "tags": nn.Linear(8, 4),
        "log_softmax": nn.LogSoftmax(dim=-1),
    }


def _crnn() -> Stages:
    return {
        "conv": nn.Conv2d(1, 4, 3, padding=1, bias=False),
        "batch_norm": nn.BatchNorm2d(4),
        "relu": nn.ReLU(),
        "max_pool": nn.MaxPool2d(2),
        "grouped_conv": nn.Conv2d(4, 6, 3, padding=1, groups=2),
        "group_norm": nn.GroupNorm(2, 6),
        "elu": nn.ELU(),
        "mean_pool": nn.AvgPool2d((2, 1)),
        "columns": _Apply(lambda x: x.flatten(1, 2).transpose(1, 2)),
        "gru": _Recurrent(nn.GRU, 12, 5, both=True),
        "letters": nn.Linear(10, 4),
    }


def _enhancer() -> Stages:
    return {
        "strided_conv": nn.Conv1d(2, 4, 4, stride=2, padding=1, bias=False),
        "instance_norm": nn.InstanceNorm1d(4, affine=True),
        "softplus": nn.Softplus(),
        "depthwise_conv": nn.Conv1d(4, 4, 3, padding=2, dilation=2, groups=4),
        "frames": _Apply(lambda x: x.transpose(1, 2)),
        "lstm": _Recurrent(nn.LSTM, 4, 6),
        "channels": _Apply(lambda x: x.transpose(1, 2)),
        "transposed_conv": nn.ConvTranspose1d(6, 8, 4, stride=2, padding=1),
        "tanh": nn.Tanh(),
        "planes": _Apply(lambda x: x.reshape(2, 4, 2, 12)),
        "pixel_shuffle": nn.PixelShuffle(2),
        "upsample": nn.Upsample(scale_factor=(2.0, 1.0), mode="bilinear"),
        "unbiased_transposed_conv": nn.ConvTranspose2d(1, 1, (1, 2), bias=False),
        "sigmoid": nn.Sigmoid(),
    }


def _matcher() -> Stages:
    return {
        "embedding": nn.Embedding(_WORDS, 4),
        "channels": _Apply(lambda x: x.transpose(1, 2)),
        "parallel_convs": _Parallel(nn.Conv1d(4, 3, 1), nn.Conv1d(4, 4, 3, padding=1, groups=4, bias=False)),
        "adaptive_pool": nn.AdaptiveAvgPool1d(3),
        "nearest_upsample": nn.Upsample(scale_factor=2.0),
        "frames": _Apply(lambda x: x.transpose(1, 2)),
        "rnn": _Recurrent(nn.RNN, 7, 5),
        "bilinear": _Bilinear(5, 3),
        "exp": _Apply(torch.exp),
    }


# Each model's layers, and the shape of its input.
_MODELS = {
    "tagger": (_tagger, (3, 6)),
    "crnn": (_crnn, (2, 1, 8, 10)),
    "enhancer": (_enhancer, (2, 2, 12)),
    "matcher": (_matcher, (3, 6)),
}


def draw(name: str, random: np.random.RandomState) -> Tensors:
    """Return the weights, the input `x`, and the `upstream` gradient of the output."""
    stages, shape = _MODELS[name]
    model = Staged(stages())

    def values(key: str, tensor: Tensor) -> Array:
        if key.endswith(("norm.weight", "running_var")):
            return random.uniform(0.5, 1.5, tensor.shape)
        spread = 0.5 if tensor.ndim == 1 else 1.0 if "embedding" in key else 1.5 / np.sqrt(tensor[0].numel())
        return random.uniform(-spread, spread, tensor.shape)

    given = {key: values(key, t) for key, t in model.stages.state_dict().items() if t.is_floating_point()}
    tokens = "embedding" in model.stages
    x = random.randint(_WORDS, size=shape).astype(np.int64) if tokens else random.uniform(-1.5, 1.5, shape)
    return given | {"x": x, "upstream": random.uniform(-1, 1, model.double()(to_torch(x))[0].shape)}


def load(name: str, given: Tensors, dtype: str) -> Staged:
    model = Staged(_MODELS[name][0]()).to(getattr(torch, dtype))
    state = model.stages.state_dict()
    model.stages.load_state_dict(state | {key: to_torch(given[key]) for key in state if key in given})
    return model
