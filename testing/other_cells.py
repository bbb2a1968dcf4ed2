"""Cells that are neither RNN, GRU nor LSTM, exported as primitive operators. The port is the torch module itself."""

import copy
import io
import warnings
from functools import lru_cache
from itertools import permutations

import numpy as np
import onnx
import torch
from torch import nn

from testing.cases import distance

VISIBLE = 1e-3  # of the outputs' size
_SEEDS_OF_A_MAMBA = 60
FAULTS = ("dropped", "doubled", "scaled", "transposed", "blocks", "exchanged")


class LayerNormLstm(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.ih, self.hh = nn.Linear(width, 4 * hidden), nn.Linear(hidden, 4 * hidden, bias=False)
        self.norm_i, self.norm_h, self.norm_c = nn.LayerNorm(4 * hidden), nn.LayerNorm(4 * hidden), nn.LayerNorm(hidden)
        self.head = nn.Linear(hidden, width)

    def forward(self, x):
        h = c = x.new_zeros(len(x), self.hh.in_features)
        outputs = []
        for step in x.unbind(1):
            i, f, g, o = (self.norm_i(self.ih(step)) + self.norm_h(self.hh(h))).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * self.norm_c(c).tanh()
            outputs.append(h)
        return self.head(torch.stack(outputs, 1))


class ConvGru(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gates, self.candidate = (nn.Conv1d(2 + hidden, out, 3, padding=1) for out in (2 * hidden, hidden))
        self.head = nn.Conv1d(hidden, 2, 1)

    def forward(self, x):
        frames = x.unflatten(2, (2, -1))
        h, outputs = x.new_zeros(len(x), self.head.in_channels, frames.shape[3]), []
        for frame in frames.unbind(1):
            z, r = self.gates(torch.cat([frame, h], 1)).sigmoid().chunk(2, 1)
            h = (1 - z) * h + z * self.candidate(torch.cat([frame, r * h], 1)).tanh()
            outputs.append(self.head(h))
        return torch.stack(outputs, 1)


class FromTransformers(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        model.get_input_embeddings().requires_grad_(False)  # it is not used

    def forward(self, x):
        return self.model(inputs_embeds=x, use_cache=False).last_hidden_state


def mamba(width, hidden):
    from transformers import MambaConfig, MambaModel

    sizes = {"hidden_size": width, "state_size": hidden // 2, "time_step_rank": 2}
    return FromTransformers(MambaModel(MambaConfig(vocab_size=4, num_hidden_layers=2, **sizes)))


def rwkv(width, hidden):
    from transformers import RwkvConfig, RwkvModel

    sizes = {"hidden_size": width, "attention_hidden_size": width, "intermediate_size": 2 * hidden}
    return FromTransformers(RwkvModel(RwkvConfig(vocab_size=4, num_hidden_layers=2, rescale_every=0, **sizes)))


CELLS = {"layer-norm LSTM": LayerNormLstm, "ConvGRU": ConvGru, "Mamba": mamba, "RWKV": rwkv}


def drawn(cell, seed):
    """Return a module, an input and its export. Only dynamo exports a Mamba, and slowly, so seeds share one."""
    module, shape, model = _exported(cell, seed // _SEEDS_OF_A_MAMBA if cell == "Mamba" else seed)
    random = np.random.default_rng([26, seed])
    return module, torch.from_numpy(random.normal(size=shape).astype(np.float32)), model, random


@lru_cache(len(CELLS))
def _exported(cell, seed):
    """Every weight has moved from where it started, as in training."""
    torch.manual_seed(seed)
    random = np.random.default_rng([25, seed])
    width, hidden = (int(random.choice(sizes)) for sizes in ([8, 12], [6, 10]))
    module, x = CELLS[cell](width, hidden).eval(), torch.randn(2, int(random.integers(4, 8)), width)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter += torch.randn_like(parameter) * (0.2 if parameter.ndim > 1 else 0.3)
            if name.endswith("dt_proj.bias"):  # as it starts, a step is too short for the state to matter
                parameter += 3
    names = {"input_names": ["x"], "output_names": ["y"]}
    with warnings.catch_warnings(action="ignore"):
        if cell == "Mamba":
            return module, x.shape, torch.onnx.export(module, (x,), verbose=False, **names).model_proto
        torch.onnx.export(module, (x,), written := io.BytesIO(), dynamo=False, **names)
    return module, x.shape, onnx.load_from_string(written.getvalue())


def outputs_of(module, x):
    with torch.no_grad():
        return {"y": module(x).numpy()}


def planted(module, x, fault, random):
    """Return the outputs of a port with a visible fault of this kind, and the parameters at fault; or None."""
    sound = outputs_of(module, x)
    names = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    for name in random.permutation(names).tolist():
        port = copy.deepcopy(module)
        if at_fault := _spoil(dict(port.named_parameters()), name, names, fault, random):
            outputs = outputs_of(port, x)
            if VISIBLE < distance(outputs, sound) < np.inf and len(np.unique(outputs["y"])) > x.numel() / 2:
                return outputs, at_fault
    return None


@torch.no_grad()
def _spoil(parameters, name, names, fault, random):
    tensor = parameters[name]
    if fault == "exchanged":
        others = [other for other in names if other != name and parameters[other].shape == tensor.shape]
        if not others:
            return []
        other = str(random.choice(others))
        tensor.data, parameters[other].data = parameters[other].data, tensor.data
        return [name, other]
    if fault == "transposed":
        if tensor.ndim < 2 or 1 in tensor.shape[:2]:
            return []
        tensor.copy_(tensor.transpose(0, 1).reshape(tensor.shape).clone())
    elif fault == "blocks":
        count = 4 if name.startswith(("ih", "hh", "norm_i", "norm_h")) else 2
        if len(tensor) % count:
            return []
        order = random.choice(list(permutations(range(count)))[1:])
        tensor.copy_(torch.cat([tensor.chunk(count)[block] for block in order]))
    else:
        tensor *= {"dropped": 0.0, "doubled": 2.0}.get(
            fault, float(np.exp(random.uniform(0.1, 0.6) * random.choice([-1, 1])))
        )
    return [name]
