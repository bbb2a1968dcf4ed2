"""Stands in for your training: writes the checkpoint, the ONNX file that ships, and a few recorded inputs."""

import sys
from pathlib import Path

import numpy as np
import torch
from nets import Kws

torch.manual_seed(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
module = Kws().eval()
torch.save(module.state_dict(), "kws.pt")
names = {"input_names": ["mel"], "output_names": ["logits"], "dynamic_axes": {"mel": {0: "batch", 2: "frames"}}}
torch.onnx.export(module, (torch.zeros(2, 40, 50),), "kws.onnx", dynamo=False, **names)

Path("samples").mkdir(exist_ok=True)
random = np.random.default_rng(0)
for word, frames in {"yes": 45, "no": 38, "stop": 61}.items():
    np.savez(f"samples/{word}.npz", mel=random.normal(size=(1, 40, frames)).astype(np.float32))
