"""Faulty ports of two deep models. Each function writes its files, and returns the arguments of `diagnose`."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from scipy.io import wavfile

from benchmarks.trained.sources import fetched

FIRST_Y = "/lstm/LSTM_output_0"
FILES = ["--inputs", "in.npz", "--outputs", "out.npz"]


def pyannote(folder, scratch, order=(0, 1, 2, 3), with_y=False, noise=0.0):
    """Four bidirectional LSTMs on 5 s of speech. The port takes the gate blocks in this order, or has other weights."""
    model = onnx.load(fetched(folder, "pyannote/model.onnx"))
    onnx.save(model, scratch / "model.onnx")
    audio = wavfile.read(fetched(folder, "gtcrn/test_wavs/mix.wav"))[1][None, None, :80_000] / np.float32(2**15)
    weights = {name for node in model.graph.node if node.op_type == "LSTM" for name in node.input[1:4]}
    random = np.random.default_rng(0)
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in weights):
        values = numpy_helper.to_array(tensor)
        blocks = values.reshape(2, 2 if values.ndim == 2 else 1, 4, -1)[:, :, list(order)]
        changed = blocks.reshape(values.shape) * (1 + noise * random.normal(size=values.shape))
        tensor.CopyFrom(numpy_helper.from_array(changed.astype(np.float32), tensor.name))
    names = ["logits", FIRST_Y] if with_y else ["logits"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[1:])
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    np.savez(scratch / "in.npz", input_values=audio)
    np.savez(scratch / "out.npz", **dict(zip(names, session.run(names, {"input_values": audio}), strict=True)))
    return ["model.onnx", *FILES]


def resemblyzer(folder, scratch, noise=0.0):
    """Three LSTMs over 160 steps, with only the embedding saved. The port lacks bias_hh, or has other weights."""
    import torch

    torch.manual_seed(0)
    state = torch.load(fetched(folder, "resemblyzer/pretrained.pt"), "cpu", weights_only=True)["model_state"]
    port = torch.nn.ModuleDict(
        {"lstm": torch.nn.LSTM(40, 256, 3, batch_first=True), "linear": torch.nn.Linear(256, 256)}
    )
    port.requires_grad_(False).load_state_dict(state, strict=False)
    torch.save(port.state_dict(), scratch / "encoder.pt")
    for name, tensor in port.lstm.named_parameters():
        if noise:
            tensor *= 1 + noise * torch.randn_like(tensor)
        elif "bias_hh" in name:
            tensor.zero_()
    mel = 0.05 * torch.rand(1, 160, 40) ** 4
    embedding = torch.nn.functional.normalize(port.linear(port.lstm(mel)[1][0][-1]).relu(), dim=1)
    np.savez(scratch / "in.npz", mel=mel)
    np.savez(scratch / "out.npz", embedding=embedding)
    return ["encoder.pt", *FILES, "--batch-first"]
