"""Small torch models as people train and save them, and ports of them with a fault that has no name."""

import copy

import numpy as np
import torch

from testing.cases import VISIBLE, distance


class Model(torch.nn.Module):
    def __init__(self, random, has_norm):
        super().__init__()
        width, hidden = int(random.integers(2, 9)), int(random.choice([6, 12, 24]))
        cell = getattr(torch.nn, random.choice(["GRU", "LSTM"]))
        self.rnn = cell(width, hidden, int(random.choice([1, 1, 2])), batch_first=bool(random.integers(2)))
        self.norm = torch.nn.LayerNorm(hidden) if has_norm else torch.nn.Identity()
        self.hidden = torch.nn.ModuleList(torch.nn.Linear(hidden, hidden) for _ in range(random.choice([0, 0, 1, 2])))
        self.head = torch.nn.Linear(hidden, int(random.integers(1, 5)))
        self.head.bias.data += float(random.choice([0, 0, 0, 300]))
        self.is_classifier = random.random() < 0.3

    def forward(self, x):
        y = self.norm(self.rnn(x)[0])
        if self.is_classifier:
            y = y[:, -1] if self.rnn.batch_first else y[-1]
        for layer in self.hidden:
            y = torch.relu(layer(y))
        return self.head(y)


def one_changed_weight(port, random, strength):
    weight = _one_of(port.rnn.parameters(), random)
    weight.view(-1)[random.integers(weight.numel())] += strength


def one_unit_without_biases(port, random, strength):
    port.rnn.bias_hh_l0.data[random.integers(port.rnn.hidden_size) :: port.rnn.hidden_size] *= 1 - 8 * strength


def weak_last_column(port, random, strength):
    port.rnn.weight_hh_l0.data[:, -1] *= 1 - strength


def noisy_weights(port, random, strength):
    weight = _one_of(port.parameters(), random)
    weight += strength * weight.abs().mean().clamp(max=1) * torch.tensor(random.normal(size=weight.shape))


def uneven_inputs(port, random, strength):
    port.rnn.weight_ih_l0.data *= 1 + strength * torch.linspace(-1, 1, port.rnn.input_size)


def _one_of(parameters, random):
    parameters = list(parameters)
    return parameters[random.integers(len(parameters))].data


FAULTS = (one_changed_weight, one_unit_without_biases, weak_last_column, noisy_weights, uneven_inputs)


def with_a_growing_fault(module, random):
    fault, place = FAULTS[random.integers(len(FAULTS))], random.integers(2**32)
    for strength in 2.0 ** np.arange(random.integers(-8, -1), 2):
        port = copy.deepcopy(module)
        fault(port, np.random.default_rng(place), strength)
        yield port, f"{fault.__name__} by {strength:.1e}"


def _with_a_wrong_chain(module):
    port = copy.deepcopy(module)
    if isinstance(module.norm, torch.nn.LayerNorm):
        port.norm = torch.nn.Identity()
        yield port, "its normalisation left out"
    elif len(module.hidden) == 2:
        port.hidden = torch.nn.ModuleList(reversed(port.hidden))
        yield port, "two dense layers exchanged"
    elif len(module.hidden) == 1:
        port.hidden = torch.nn.ModuleList()
        yield port, "a dense layer left out"


def drawn(seed, is_faulty):
    """A model, its port, an input, and what is wrong."""
    random = np.random.default_rng([9, is_faulty, seed])
    torch.manual_seed(seed)
    is_of_the_chain = is_faulty and seed % 3 == 0
    while True:
        module = Model(random, has_norm=is_of_the_chain and random.random() < 0.4)
        steps, rows = int(random.choice([7, 12, 30])), int(random.choice([1, 2, 5]))
        x = torch.randn(*((rows, steps) if module.rnn.batch_first else (steps, rows)), module.rnn.input_size)
        if not is_faulty:
            return module, module, x, ""
        for port, label in _with_a_wrong_chain(module) if is_of_the_chain else with_a_growing_fault(module, random):
            sound, faulty = ({"y": (side(x) - module.head.bias).detach().numpy()} for side in (module, port))
            # Beside a large bias, float32 has coarse steps of its own.
            step = np.spacing(module.head.bias.abs().max().item(), dtype=np.float32)
            if distance(faulty, sound) > VISIBLE["float32"] and np.abs(faulty["y"] - sound["y"]).max() > 32 * step:
                return module, port, x, label


def saved(module, path, as_training_left_it):
    contents = module.state_dict()
    if as_training_left_it:
        trained = copy.deepcopy(module)
        optimiser = torch.optim.Adam(trained.parameters())
        sum(parameter.sum() for parameter in trained.parameters()).backward()
        optimiser.step()
        contents = {"epoch": 3, "model": contents, "optimizer": optimiser.state_dict(), "losses": torch.rand(3)}
    torch.save(contents, path)
    return path
