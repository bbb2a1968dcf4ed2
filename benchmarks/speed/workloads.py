"""The files that the measurements run on."""

import numpy as np
import onnx

from conformance.graphs.building.build import build
from conformance.suite.cases.layer import LayerCase
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.goldens.for_runs import golden_of
from conformance.suite.goldens.golden_store import file_name
from testing.port import run_onnx


def catalogue(folder, count, conformance):
    """`count` cases that onnxruntime passes on both providers, and the same as models for the bare script."""
    folder.mkdir()
    (folder / "cases.toml").write_text(
        f'[[cases]]\ndirection = "bidirectional"\nlengths = "unsorted"\nseed = {list(range(count))}\n'
    )
    conformance("regenerate-golden", "--models", folder, "--golden", folder / "golden")
    for number, case in enumerate(load_catalogue(folder)):
        golden = golden_of(case, folder / "golden" / file_name(case.id), later_calls=False)
        onnx.save(case.models(golden)[""].graph("node"), folder / f"{number}.onnx")
        np.savez(folder / f"{number}.npz", **golden.given, **golden.expected)
    return folder


def drawn(steps, **sizes):
    case, random = LayerCase(**sizes), np.random.RandomState(0)
    given = case.draw_weights(random) | case.draw_feed(random, steps, case.batch)
    return case, {name: tensor.astype(np.float32) for name, tensor in given.items()}


def ported(folder, faults, steps=6, **sizes):
    """Arguments for `diagnose`: an LSTM, and the outputs of a port with its gates swapped and up to two more faults."""
    folder.mkdir()
    case, given = drawn(steps, **sizes)
    network, wrong = case.network(given), dict(given)
    for name in "WRB":
        blocks = np.split(given[name], 8 if name == "B" else 4, axis=1)
        wrong[name] = np.concatenate([blocks[at ^ 1 if at % 4 < 2 else at] for at in range(len(blocks))], axis=1)
    inputs = fed = network.inputs(network.example)
    if faults == 3:
        wrong["B"], fed = 0 * wrong["B"], inputs | {"initial_h": inputs["initial_c"], "initial_c": inputs["initial_h"]}
    onnx.save(build(network), folder / "model.onnx")
    np.savez(folder / "in.npz", **inputs)
    np.savez(folder / "out.npz", **run_onnx(build(case.network(wrong)), fed))
    return [folder / "model.onnx", "--inputs", folder / "in.npz", "--outputs", folder / "out.npz"]
