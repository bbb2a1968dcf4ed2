"""The manual's commands and code run as written, with the files that it shows or mentions."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from conformance.runtimes.gpu import missing_gpu

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# These compare a faulty runtime, or outputs that nobody has computed.
MAY_FAIL = ("onnx-reference", "litert", "--outputs cases")
HAS_ONNX2TF = bool(shutil.which(os.environ.get("CONFORMANCE_ONNX2TF", "onnx2tf")))
WITH_COMMANDS = ("running", "cases", "runtimes", "reports", "diagnosing", "own-cases", "kernels", "known-deviations")
WITH_PLUG_INS = ("docs/runtimes.md",)  # which would stay imported


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("name", ["README.md", *(f"docs/{page}.md" for page in WITH_COMMANDS)])
def test_the_commands_run(name, tmp_path, command, process):
    torch.manual_seed(0)
    module, x, page = torch.nn.GRU(3, 5), torch.randn(6, 4, 3), ROOT / name
    torch.onnx.export(module, (x,), tmp_path / "model.onnx", input_names=["X"], output_names=["Y", "Y_h"], dynamo=False)
    torch.save(module.state_dict(), tmp_path / "model.pt")
    np.savez(tmp_path / "in.npz", X=x.numpy())
    np.savez(tmp_path / "out.npz", Y=module(x)[0].detach().numpy())
    if "conformance add" in page.read_text():
        for example in ("nets.py", "train.py"):
            shutil.copy(ROOT / "examples/nightly" / example, tmp_path)
        subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True, capture_output=True)
    for block in blocks(page, "toml") + blocks(page, "python"):
        if block.startswith("# "):
            (path := tmp_path / block.split()[1]).parent.mkdir(exist_ok=True)
            path.write_text(block)
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("conformance ")]
    assert lines
    run = process if name in WITH_PLUG_INS else command
    for line in lines:
        words = shlex.split(line, comments=True)[1:]
        if words[0] == "run" and "-k" not in words and not (tmp_path / "conformance.toml").exists():
            words += ["-k", "gru-after-op14-f32"]
        if words[0] == "run" and "report.json" in words and "--runtime" not in words:
            words += ["--runtime", "onnxruntime", "--export", "node"]  # reports need no torch, which is slow to load
        done = run(*words, cwd=tmp_path)
        allowed = [0, 1] if any(part in line for part in MAY_FAIL) else [0]
        if ("cuda" in words and missing_gpu()) or ("litert" in words and not HAS_ONNX2TF):
            allowed = [3]
        assert done.returncode in allowed, f"{line}\n{done.text}"
    for block in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", block], cwd=tmp_path, check=True)


NEW_CAUSES_ARE_NAMED = """
import conformance, numpy as np, torch
torch.manual_seed(0)
module, x = torch.nn.LSTM(3, 5).requires_grad_(False), torch.randn(6, 4, 3)
h, c, Y = torch.zeros(4, 5), torch.zeros(4, 5), []
for step in x:
    gates = step @ module.weight_ih_l0.T + h @ module.weight_hh_l0.T + module.bias_ih_l0 + module.bias_hh_l0
    i, f, g, o = gates.chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    h = o.sigmoid() ** 2 * c.tanh()
    Y.append(h)
for outputs in (torch.stack(Y), -module(x)[0]):
    print(*(cause.change for cause in conformance.diagnose(module.state_dict(), x, outputs).causes))
"""


def test_the_causes_that_the_manual_declares_are_named():
    script = blocks(ROOT / "docs/extending.md", "python")[0] + NEW_CAUSES_ARE_NAMED
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["activation.output-gate-squared", "wiring.negated"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
