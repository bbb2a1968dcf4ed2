"""The manual's commands and code run as written, with the files that it shows or mentions."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from conformance.runtimes.gpu import missing_gpu

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These compare a faulty runtime, or outputs that nobody has computed.
MAY_FAIL = ("onnx-reference", "--outputs cases")
TESTED_ELSEWHERE = ("conformance selftest -k update-gate",)  # word for word, in cli/test_run.py
WITH_PLUG_INS = ("docs/runtimes.md",)  # which would stay imported


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(f"docs/{page}.md" for page in ("running", "cases", "runtimes", "reports", "diagnosing", "extending")),
    ],
)
def test_the_commands_run(name, tmp_path, command, process):
    torch.manual_seed(0)
    module, x, page = torch.nn.GRU(3, 5), torch.randn(6, 4, 3), ROOT / name
    torch.onnx.export(module, (x,), tmp_path / "model.onnx", input_names=["X"], output_names=["Y", "Y_h"], dynamo=False)
    torch.save(module.state_dict(), tmp_path / "model.pt")
    np.savez(tmp_path / "in.npz", X=x.numpy())
    np.savez(tmp_path / "out.npz", Y=module(x)[0].detach().numpy())
    for block in blocks(page, "toml") + blocks(page, "python"):
        if block.startswith("# "):
            (path := tmp_path / block.split()[1]).parent.mkdir(exist_ok=True)
            path.write_text(block)
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("conformance ")]
    assert lines
    run = process if name in WITH_PLUG_INS else command
    for line in lines:
        if line in TESTED_ELSEWHERE:
            continue
        words = shlex.split(line, comments=True)[1:]
        if words[0] == "run" and "-k" not in words:
            words += ["-k", "gru-after-op14-f32"]
        if words[0] == "run" and "report.json" in words and "--runtime" not in words:
            words += ["--runtime", "onnxruntime", "--export", "node"]  # reports need no torch, which is slow to load
        done = run(*words, cwd=tmp_path)
        allowed = (
            [3] if "cuda" in words and missing_gpu() else [0, 1] if any(part in line for part in MAY_FAIL) else [0]
        )
        assert done.returncode in allowed, f"{line}\n{done.text}"
    for block in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", block], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
