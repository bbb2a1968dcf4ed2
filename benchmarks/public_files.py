"""Public model files, taken as they are: `python -m benchmarks.public_files FOLDER`.

FOLDER has clones of jatinchowdhury18/RTNeural, sdatkinson/NeuralAmpModelerCore and breizhn/DTLN. The other side is
computed here with torch, from the files' own numbers.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import torch

import conformance

RTNEURAL = ("gru", "gru_1d", "lstm", "lstm_1d", "gru_torch", "lstm_torch")
FAULTS = {
    "gate-order": "the first two gates exchanged",
    "bias": "no biases",
    "weight-layout": "R read in the other order",
}
FUNCTIONS = {"": lambda x: x, "tanh": torch.tanh, "sigmoid": torch.sigmoid}


def recurrent(x, W, R, biases, fault=None, state=None):
    """One layer, from arrays in torch's layout."""
    hidden = R.shape[1]
    arrays = [W, R, *(bias * (fault != "bias") for bias in biases)]
    if fault == "gate-order":
        order = np.r_[hidden : 2 * hidden, :hidden, 2 * hidden : len(R)]
        arrays = [array[order] for array in arrays]
    layer = (torch.nn.GRU if len(R) == 3 * hidden else torch.nn.LSTM)(W.shape[1], hidden)
    layer.load_state_dict(dict(zip(layer.state_dict(), map(torch.tensor, arrays), strict=True)))
    return layer(x, state)[0].detach()


def misread(array, fault, is_recurrent):
    return array.reshape(array.shape[::-1]).T if is_recurrent and fault == "weight-layout" else array


def rtneural_output(document, x, fault):
    x = torch.tensor(x).float()[:, None]
    if "layers" not in document:
        arrays = [misread(np.array(each), fault, "weight_hh" in key) for key, each in document.items()]
        for at in range(0, len(arrays) - 2, 4):
            x = recurrent(x, *arrays[at : at + 2], arrays[at + 2 : at + 4], fault)
        return x @ torch.tensor(arrays[-2]).float().T + torch.tensor(arrays[-1]).float()
    for layer in document["layers"]:
        arrays = [np.array(each, np.float32) for each in layer["weights"]]
        arrays[1] = misread(arrays[1], fault, layer["type"] in ("gru", "lstm"))
        if layer["type"] == "gru":
            z, r, n = np.split(np.arange(arrays[0].shape[1]), 3)
            W, R, biases = (array[:, np.r_[r, z, n]] for array in arrays)
            x = recurrent(x, W.T, R.T, biases, fault)
        elif layer["type"] == "lstm":
            x = recurrent(x, arrays[0].T, arrays[1].T, [arrays[2], 0 * arrays[2]], fault)
        else:
            x = FUNCTIONS[layer["activation"]](x @ torch.tensor(arrays[0]) + torch.tensor(arrays[1]))
    return x


def rtneural(folder):
    for name in RTNEURAL:
        model = folder / "models" / f"{name}.json"
        inputs, outputs = (folder / "test_data" / f"{name}_{side}_python.csv" for side in "xy")
        result = conformance.diagnose(model, inputs, outputs)
        print(f"{name}: {result.verdict}, within {result.diagnosis.error:.1e} of its CSV")
        yield result.verdict == "match"
        for kind, words in FAULTS.items():
            start = time.process_time()
            faulty = rtneural_output(json.loads(model.read_text()), np.loadtxt(inputs), kind)
            result = conformance.diagnose(model, inputs, faulty)
            changes = sorted({cause.change for cause in result.causes})
            print(f"  {words}: {result.verdict} {changes} in {time.process_time() - start:.1f} s")
            yield {cause.kind for cause in result.causes} == {kind}


def nam(folder, scratch):
    path = folder / "example_models" / "lstm.nam"
    flat, x = np.array(json.loads(path.read_text())["weights"], np.float32), torch.rand(500, 1, 1) - 0.5
    joined, bias, h, c, head, head_bias = np.split(flat, [48, 60, 63, 66, 69])
    joined, state = joined.reshape(12, 4), tuple(torch.tensor(each)[None, None] for each in (h, c))
    expected = recurrent(x, joined[:, :1], joined[:, 1:], [bias, 0 * bias], state=state).numpy() @ head + head_bias
    conformance.convert(path, scratch / "nam.pt", target="pytorch")
    own, layer = torch.load(scratch / "nam.pt"), torch.nn.LSTM(1, 3)
    layer.load_state_dict({key: own[key] for key in layer.state_dict()})
    played = layer(x, (own["initial_h"], own["initial_c"]))[0] @ own["head.weight"].T + own["head.bias"]
    yield agrees("lstm.nam", played[..., 0], expected)


def dtln(folder, scratch):
    path, halves = folder / "pretrained_model" / "model.h5", (("lstm", "lstm_1"), ("lstm_2", "lstm_3"))
    modules = torch.nn.ModuleList(torch.nn.LSTM(width, 128, 2) for width in (257, 256))
    torch.save(modules.state_dict(), scratch / "fresh.pt")
    conformance.convert(path, scratch / "dtln.pt", into=scratch / "fresh.pt", modules=[*halves[0], *halves[1]])
    modules.load_state_dict(torch.load(scratch / "dtln.pt"))
    with h5py.File(path) as file:
        for layers, names in zip(modules, halves, strict=True):
            expected = x = torch.rand(50, 1, layers.input_size)
            for name in names:
                W, R, bias = (file[f"{name}/{name}/{each}:0"][()] for each in ("kernel", "recurrent_kernel", "bias"))
                expected = recurrent(expected, W.T, R.T, [bias, 0 * bias])
            yield agrees(f"DTLN's {' and '.join(names)}", layers(x)[0], expected.numpy())


def agrees(name, converted, expected):
    error = np.abs(converted.detach().numpy() - expected).max() / np.abs(expected).max()
    print(f"{name}: in torch, within {error:.1e} of the largest output")
    return error < 1e-5


def main(folder):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        results = [
            *nam(folder / "NeuralAmpModelerCore", Path(scratch)),
            *dtln(folder / "DTLN", Path(scratch)),
            *rtneural(folder / "RTNeural"),
        ]
    print(f"{sum(results)} of {len(results)} right")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
