"""The yardstick for `run`: load each exported case, run it and compare. Usage: bare.py FOLDER PROVIDER"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

folder, on_gpu = Path(sys.argv[1]), sys.argv[2] == "cuda"
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 4
if on_gpu:
    onnxruntime.preload_dlls()
# On CUDA the suite runs each case with and without TF32.
providers = [("CUDAExecutionProvider", {"use_tf32": tf32}) for tf32 in (0, 1)] if on_gpu else ["CPUExecutionProvider"]
for model in sorted(folder.glob("*.onnx")):
    for provider in providers:
        golden = np.load(model.with_suffix(".npz"))
        session = onnxruntime.InferenceSession(model, options, [provider])
        outputs = session.run(None, {port.name: golden[port.name] for port in session.get_inputs()})
        for port, output in zip(session.get_outputs(), outputs, strict=True):
            assert np.allclose(output, golden[port.name], atol=1e-2)
