"""The trained models, each with inputs of the kind that it was trained on. Only the end output is saved."""

import json
import wave
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import h5py
import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.trained.graphs import Graph
from benchmarks.trained.sources import fetched
from testing.port import session_for


class Trained(NamedTuple):
    model: onnx.ModelProto
    output: str
    draw_inputs: Callable  # from a random generator


@cache
def _recording(folder):
    with wave.open(str(fetched(folder, "gtcrn/test_wavs/mix.wav"))) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 2**15


def speech(folder, random, count, size, hop):
    """`count` frames of noisy speech, from anywhere in the recording."""
    frames = sliding_window_view(_recording(folder), size)
    start = random.integers(len(frames) - count * hop)
    return frames[start::hop][:count].copy()


def spectra(folder, random, count):
    return np.abs(np.fft.rfft(speech(folder, random, count, 512, 128))).astype(np.float32)


def silero(folder):
    """Voice activity: convolutions, an LSTM of 128 units, and one probability for each of 100 frames."""

    def draw(random):
        zeros = np.zeros((1, 1, 128), np.float32)
        return {"input": speech(folder, random, 100, 576, 512), "h": zeros, "c": zeros}

    return Trained(onnx.load(fetched(folder, "silero_vad/data/silero_vad_16k_sequence.onnx")), "speech_probs", draw)


def dtln_call(folder):
    """Noise suppression, the first half as published: one call of two LSTMs of 128 units, in mid-stream."""
    model = onnx.load(fetched(folder, "DTLN/pretrained_model/model_1.onnx"))
    session = session_for(model)

    def draw(random):
        *earlier, last = spectra(folder, random, 20)[:, None, None]
        state = np.zeros((1, 2, 128, 2), np.float32)
        for frame in earlier:
            _, state = session.run(None, {"input_2": frame, "input_3": state})
        return {"input_2": last, "input_3": state}

    return Trained(model, "activation_2", draw)


def _dtln_mask(graph, file, x, layers, dense):
    for name in layers:
        cell = file[name][name]
        if "kernel:0" not in cell:  # later releases of Keras add a group for the cell
            (cell,) = cell.values()
        kernel, recurrent, bias = (cell[f"{part}:0"][()] for part in ("kernel", "recurrent_kernel", "bias"))
        x, _ = graph.recurrent(name, "LSTM", x, (kernel.T, recurrent.T, bias, np.zeros_like(bias)))
    return graph.add("Sigmoid", graph.dense(x, file[dense][dense]["kernel:0"], file[dense][dense]["bias:0"]))


def dtln_mask(folder):
    """The first half over 60 frames."""
    graph = Graph()
    with h5py.File(fetched(folder, "DTLN/pretrained_model/model.h5")) as file:
        mask = _dtln_mask(graph, file, graph.input("spectra", ["T", 1, 257]), ["lstm", "lstm_1"], "dense")
    return Trained(graph.model(mask, "mask"), "mask", lambda random: {"spectra": spectra(folder, random, 60)[:, None]})


def dtln_audio(folder):
    """The second half over 40 frames. Its mask multiplies the encoded input, which is then decoded."""
    graph = Graph()
    with h5py.File(fetched(folder, "DTLN/pretrained_model/model.h5")) as file:
        encoded = graph.add("MatMul", graph.input("frames", ["T", 1, 512]), file["conv1d/conv1d/kernel:0"][0])
        norm = file["layer_normalization/layer_normalization"]
        x = graph.add("LayerNormalization", encoded, norm["gamma:0"], norm["beta:0"], epsilon=1e-7)
        mask = _dtln_mask(graph, file, x, ["lstm_2", "lstm_3"], "dense_1")
        audio = graph.add("MatMul", graph.add("Mul", encoded, mask), file["conv1d_1/conv1d_1/kernel:0"][0])

    def draw(random):
        return {"frames": speech(folder, random, 40, 512, 128)[:, None]}

    return Trained(graph.model(audio, "audio"), "audio", draw)


# The strokes of a seven-segment digit as top, bottom, left and right, and those that each digit has.
STROKES = [(12, 16, 4, 22), (12, 34, 18, 22), (30, 52, 18, 22), (48, 52, 4, 22), (30, 52, 4, 8), (12, 34, 4, 8)]
STROKES.append((30, 34, 4, 22))
DIGITS = ["012345", "12", "01346", "01236", "1256", "02356", "023456", "012", "0123456", "012356"]


def ocr(folder):
    """Text recognition: convolutions, a bidirectional LSTM of 512 units, and 8,210 logits at each of 20 steps."""

    def draw(random):
        image = random.uniform(0.85, 1.0, (64, 160)).astype(np.float32)
        for start in range(2, 150, 26):
            shift = random.integers(-6, 7)
            for stroke in random.choice(DIGITS):
                top, bottom, left, right = STROKES[int(stroke)]
                image[shift + top : shift + bottom, start + left : start + right] = random.uniform(0, 0.3)
        return {"input1": image[None, None]}

    return Trained(onnx.load(fetched(folder, "ddddocr/common.onnx")), "387", draw)


def _amplifier(folder, name):
    stored = json.loads(fetched(folder, f"amp/Results/{name}/model_best.json").read_text())
    weights, graph = stored["state_dict"], Graph()
    tensors = [weights[f"rec.{part}_l0"] for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    x = graph.input("dry", ["T", 1, 1])
    y, _ = graph.recurrent("rec", stored["model_data"]["unit_type"], x, tensors)
    wet = graph.add("Add", graph.dense(y, np.transpose(weights["lin.weight"]), weights["lin.bias"]), x)
    return Trained(graph.model(wet, "wet"), "wet", lambda random: {"dry": speech(folder, random, 512, 1, 1)[:, None]})


def amp_lstm(folder):
    """A guitar amplifier: an LSTM of 32 units over 512 samples, whose one output is added to its input."""
    return _amplifier(folder, "ht1-ht11")


def amp_gru(folder):
    """A distortion pedal: the same with a GRU of 64 units."""
    return _amplifier(folder, "muff-muff4")


WORDS = ["absolute", "bachelor", "calendar", "daughter", "elephant", "festival", "hospital", "language", "mountain"]


def g2p(folder):
    """Pronunciation: a GRU of 256 units reads two words, and a second starts from its final state."""
    weights, graph = np.load(fetched(folder, "g2p_en/checkpoint20.npz")), Graph()
    state = ""
    for part, name in (("enc", "letters"), ("dec", "phonemes")):
        x = graph.add("Gather", weights[f"{part}_emb"], graph.input(name, [name, "N"], np.int64))
        tensors = [weights[f"{part}_{role}"] for role in ("w_ih", "w_hh", "b_ih", "b_hh")]
        y, state = graph.recurrent(part, "GRU", x, tensors, state)

    def draw(random):
        letters = [[3 + ord(letter) - ord("a") for letter in word] + [2] for word in random.choice(WORDS, 2, False)]
        phonemes = np.vstack([[2, 2], random.integers(4, 74, (7, 2))])
        return {"letters": np.transpose(letters).copy(), "phonemes": phonemes}

    return Trained(graph.model(graph.dense(y, weights["fc_w"].T, weights["fc_b"]), "logits"), "logits", draw)


def gtcrn(folder):
    """Speech enhancement as published: one call, in mid-stream, of 14 GRUs of 4 to 16 units among 400 other nodes."""
    model = onnx.load(fetched(folder, "gtcrn/stream/onnx_models/gtcrn_simple.onnx"))
    session = session_for(model)

    def draw(random):
        frames = np.fft.rfft(speech(folder, random, 12, 512, 256) * np.sqrt(np.hanning(512)))
        *earlier, last = np.stack([frames.real, frames.imag], axis=-1).astype(np.float32)[:, None, :, None]
        states = {port.name: np.zeros(port.shape, np.float32) for port in session.get_inputs()[1:]}
        for frame in earlier:
            states = dict(zip(states, session.run(None, {"mix": frame} | states)[1:], strict=True))
        return {"mix": last} | states

    return Trained(model, "enh", draw)


def dtln_500h(folder):
    """The first half of DTLN from another training run, which normalises the logarithms of its inputs."""
    graph = Graph()
    with h5py.File(fetched(folder, "DTLN/pretrained_model/DTLN_norm_500h.h5")) as file:
        gamma, beta = (
            file["instant_layer_normalization/instant_layer_normalization"][n] for n in ("gamma:0", "beta:0")
        )
        logarithms = graph.add("Log", graph.add("Add", graph.input("spectra", ["T", 1, 257]), [1e-7]))
        x = graph.add("LayerNormalization", logarithms, gamma, beta, epsilon=1e-7)
        mask = _dtln_mask(graph, file, x, ["lstm", "lstm_1"], "dense")
    return Trained(graph.model(mask, "mask"), "mask", lambda random: {"spectra": spectra(folder, random, 30)[:, None]})


def other_amp(folder):
    return _amplifier(folder, "ht1-ht14")


def other_pedal(folder):
    return _amplifier(folder, "muff-muff2")


HELD_OUT = {load.__name__: load for load in (gtcrn, dtln_500h, other_amp, other_pedal)}
MODELS = {load.__name__: load for load in (silero, dtln_call, dtln_mask, dtln_audio, ocr, amp_lstm, amp_gru, g2p)}


def download(folder, names):
    """Fetches just the files that these models and their inputs read, so that no two workers fetch one at once."""
    for name in names:
        (MODELS | HELD_OUT)[name](folder).draw_inputs(np.random.default_rng(0))
