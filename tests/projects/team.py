"""A folder as a team has it: modules, checkpoints, the ONNX files that ship, and samples."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import torch

from tests.faulty_backends import SwappedGates
from tests.projects import nets

ENTRIES = {
    "kws": 'module = "team_nets:Kws"\nweights = "ckpt/kws.pt"\nonnx = "kws.onnx"\ninputs = "samples/kws/*.npz"',
    "tagger": 'module = "team_nets:Tagger"\nweights = "ckpt/tagger.pt"\nonnx = "tagger.onnx"\ninputs = "tagger.npz"',
    "vad": 'onnx = "vad.onnx"\ninputs = "vad.npz"\nstream = true',
}


def fill(folder):
    random = np.random.default_rng(0)
    shutil.copy(nets.__file__, folder / "team_nets.py")
    for name in ("ckpt", "samples/kws"):
        (folder / name).mkdir(parents=True)
    for number, frames in enumerate((12, 9, 15)):
        np.savez(folder / f"samples/kws/{number}.npz", mel=random.normal(size=(1, 6, frames)).astype(np.float32))
    np.savez(folder / "tagger.npz", tokens=random.integers(0, 20, (3, 9)), lengths=[4, 7, 2])  # no row is whole
    np.savez(folder / "vad.npz", frame=random.normal(size=(20, 1, 4)).astype(np.float32))
    for name in ENTRIES:
        train(folder, name, seed=0)


def train(folder, name, seed):
    """Write a model's checkpoint and its export."""
    torch.manual_seed(seed)
    module = getattr(nets, name.capitalize())().eval()
    torch.save({"epoch": 3, "state_dict": module.state_dict()}, folder / f"ckpt/{name}.pt")
    inputs, outputs, axes = {
        "kws": ({"mel": torch.zeros(2, 6, 12)}, ["logits"], {"mel": {0: "batch", 2: "frames"}}),
        "tagger": (
            {"tokens": torch.zeros(2, 5, dtype=torch.long), "lengths": torch.tensor([5, 3])},
            ["tags"],
            {"tokens": {0: "batch", 1: "words"}, "lengths": {0: "batch"}},
        ),
        "vad": ({"frame": torch.zeros(1, 4), "state": torch.zeros(1, 1, 6)}, ["speech", "next_state"], None),
    }[name]
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(module, tuple(inputs.values()), folder / f"{name}.onnx", dynamo=False, **names)


def write_project(folder, entries=ENTRIES, rest=""):
    tables = [f"[models.{name}]\n{entry}\n" for name, entry in entries.items()]
    (folder / "conformance.toml").write_text("\n".join([*tables, rest]))


def spoil(path, edit=SwappedGates.edit):
    model = onnx.load(path)
    for node in model.graph.node:
        edit(None, node, model.graph)
    onnx.save(model, path)


def run(command, folder, *arguments):
    """Run the project, and return the command's outcome with its JSON results."""
    done = command("run", *arguments, "--json", "report.json", cwd=folder)
    report = Path(folder, "report.json")
    done.results = json.loads(report.read_text())["results"] if report.exists() else []
    return done


def faults(done):
    """Return each result that is no pass, as its model, blame and causes."""
    failed = [result for result in done.results if result["status"] != "pass"]
    return [(r["model"], r["blame"], *(c["change"] for c in (r["diagnosis"] or {}).get("causes", ()))) for r in failed]
