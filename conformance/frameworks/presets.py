"""Every framework's conventions, as data, best known first. To add a framework, add an entry to `FRAMEWORKS`."""

import math
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from conformance.errors import InputError
from conformance.frameworks.schema import ArraySlot, CellForm, Framework
from conformance.reference.activations import SIGMOID, TANH, Activation
from conformance.reference.layer import Cell

_RELU, _HARD = Activation("Relu"), Activation("HardSigmoid", 0.2, 0.5)


def _slots(**names: str) -> tuple[ArraySlot, ...]:
    """One array for each tensor, holding every gate."""
    return tuple(ArraySlot(name, tensor) for tensor, name in names.items())


def _per_gate(gates: str, letters: str = "", **patterns: str) -> tuple[ArraySlot, ...]:
    """One array for each tensor and gate, named with the framework's own `letters` for the gates."""
    pairs = list(zip(gates, letters or gates, strict=True))
    return tuple(
        ArraySlot(name.replace("*", letter), f"{part}:{gate}")
        for part, name in patterns.items()
        for gate, letter in pairs
    )


def _like_torch(slots: tuple[ArraySlot, ...], *lstm_only: ArraySlot) -> tuple[CellForm, ...]:
    gru = CellForm("gru", "rzn", slots, reset_after=True)
    return CellForm("rnn", "h", slots), gru, CellForm("lstm", "ifgo", (*slots, *lstm_only))


def _gru(gates: str, slots: tuple[ArraySlot, ...] = (), *, after: bool, **rest: Any) -> CellForm:
    return CellForm("gru", gates, slots, reset_after=after, **rest)


_TORCH = _slots(W="weight_ih", R="weight_hh", Wb="bias_ih", Rb="bias_hh")
_PLAIN = _slots(W="W", R="R", Wb="B|b|bias")
_CAFFE = _slots(W="W", Wb="B|b|bias", R="R")
_ONNX = (*_PLAIN[:2], ArraySlot("B", "Wb Rb"))
_KERAS = _slots(W="vars/0|kernel", R="vars/1|recurrent_kernel", Wb="vars/2|bias")
_KERAS_BEFORE = _gru("zrn", _KERAS, after=False, scope="cell", setting="reset_after=False")
_KERAS_AFTER = replace(
    _KERAS_BEFORE,
    slots=(*_KERAS[:2], ArraySlot(_KERAS[2].names, "Wb Rb", rows=2)),
    reset_after=True,
    setting="reset_after=True",
)
_KERAS_RNN, _KERAS_LSTM = CellForm("rnn", "h", _KERAS, scope="cell"), CellForm("lstm", "ifgo", _KERAS, scope="cell")
# These keep the shapes of Keras's own layers, but fill each gate's block in cuDNN's order: as [outputs, inputs].
_FUSED = (*(replace(slot, layout="gates-reshaped") for slot in _KERAS[:2]), ArraySlot(_KERAS[2].names, "Wb Rb"))
_KERAS_FUSED = (
    _gru("zrn", _FUSED, after=True, scope="cell", setting="CuDNNGRU", is_fused=True),
    CellForm("lstm", "ifgo", _FUSED, scope="cell", setting="CuDNNLSTM", is_fused=True),
)
_KERAS_3 = Framework(
    "keras", "Keras 3", (_KERAS_RNN, _KERAS_AFTER, _KERAS_BEFORE, _KERAS_LSTM, *_KERAS_FUSED),
    family="Keras", in_by_out=True, batch_first=True, naming="keras", chooses="gates and candidate",
    rnn_activations=None, hard_sigmoid_slope=1 / 6, evidence="run",
)  # fmt: skip
_OLD_KERAS = (
    _KERAS_RNN,
    *(replace(form, activations=(_HARD, TANH)) for form in (_KERAS_BEFORE, _KERAS_AFTER)),
    replace(_KERAS_LSTM, activations=(_HARD, TANH, TANH)),
    *_KERAS_FUSED,
)
_TF = _slots(WR="kernel", Wb="bias")
_TF_PEEPHOLES = _per_gate("fio", P="w_*_diag")
_TF_GRU = (
    ArraySlot("gates/kernel", "WR:rz"), ArraySlot("gates/bias", "Wb:rz"),
    ArraySlot("candidate/kernel", "WR:n"), ArraySlot("candidate/bias", "Wb:n"),
)  # fmt: skip
_TF_CUDNN_GRU = (
    *_TF_GRU[:2],
    ArraySlot("candidate/input_projection/kernel", "W:n"), ArraySlot("candidate/hidden_projection/kernel", "R:n"),
    ArraySlot("candidate/input_projection/bias", "Wb:n"), ArraySlot("candidate/hidden_projection/bias", "Rb:n"),
)  # fmt: skip
_LINEN_LSTM = _per_gate("ifgo", W="i*/kernel|i*_/kernel", R="h*/kernel", Rb="h*/bias")
_LINEN_GRU = (*_per_gate("rzn", W="i*/kernel", R="h*/kernel", Wb="i*/bias"), ArraySlot("hn/bias", "Rb:n"))
_NNX = _slots(W="dense_i/kernel", R="dense_h/kernel", Wb="dense_i/bias")
_FLUX = _slots(W="Wi", R="Wh", Wb="bias|b")
_FLUX_CANDIDATE = ArraySlot("Wh_h\u0303|Wh_h", "R:n")
_EDDL_LSTM = _per_gate("ifog", "ifoc", W="W*x", R="W*h", Wb="*nbias")
_EDDL_GRU = (*_per_gate("zrn", W="W*_x", R="U*_h", Wb="bias_*_t"), ArraySlot("bias_n_t_hidden", "Rb:n"))
_HAIKU_RNN = _slots(W="linear/w", Wb="linear/b", R="linear_1/w", Rb="linear_1/b")
_MXNET = _slots(W="i2h_weight", R="h2h_weight", Wb="i2h_bias", Rb="h2h_bias")
_MLX = _slots(W="Wx", R="Wh")
_EQUINOX = _slots(W="weight_ih", R="weight_hh", Wb="bias")
_RTNEURAL = _slots(W="weights/0", R="weights/1", Wb="weights/2")
_WEBNN_PEEPHOLES = (
    "WebNN's specification shows the output gate's peephole on the previous cell state, where ONNX has the new one. "
    "The weights are taken as ONNX's, so check the outputs."
)
_WEBNN = _slots(W="weight", R="recurrentWeight", Wb="bias", Rb="recurrentBias")

# fmt: off
FRAMEWORKS: dict[str, Framework] = {framework.name: framework for framework in (
    Framework("onnx", "ONNX", (
        CellForm("rnn", "h", _ONNX),
        _gru("zrn", _ONNX, after=False, setting="linear_before_reset=0"),
        _gru("zrn", _ONNX, after=True, setting="linear_before_reset=1"),
        CellForm("lstm", "iofg", (*_ONNX, ArraySlot("P", "P:iof"))),
    ), naming="axis", chooses="each", rnn_activations=None, hard_sigmoid_slope=0.2, clips=True, couples=True,
        has_telling_names=False, evidence="run"),
    Framework("pytorch", "PyTorch", _like_torch(_TORCH, ArraySlot("weight_hr", "projection")), naming="suffixes",
        rnn_activations=(_RELU,), hard_sigmoid_slope=1 / 6, directions=("forward", "bidirectional"), evidence="run"),
    Framework("cudnn", "cuDNN", _like_torch(_TORCH), naming="flat", biases_last=True, always_biased=True,
        rnn_activations=(_RELU,), directions=("forward", "bidirectional"), evidence="run on a GPU",
        remark="one buffer: W and R of every layer and direction, then all the biases"),
    _KERAS_3,
    replace(_KERAS_3, name="keras2", title="Keras 2", hard_sigmoid_slope=0.2, evidence="source",
        remark="tf.keras in TensorFlow 2"),
    replace(_KERAS_3, name="keras2.2", title="Keras 2.2", forms=_OLD_KERAS, hard_sigmoid_slope=0.2, evidence="source",
        remark="Keras 2.0 to 2.2, and tf.keras in TensorFlow 1"),
    Framework("flux", "Flux", (
        *_like_torch(_FLUX),
        _gru("rzn", (_FLUX[0], ArraySlot("Wh", "R:rz_"), _FLUX[2], _FLUX_CANDIDATE), after=False, setting="GRUv3"),
        _gru("rzn", (_FLUX[0], ArraySlot("Wh", "R:rz"), _FLUX[2], _FLUX_CANDIDATE), after=False,
            setting="GRUv3 to 0.14"),
    ), rnn_activations=None, remark="shapes as Julia prints them; a raw dump is column-major"),
    Framework("tf1", "TensorFlow 1", (
        CellForm("rnn", "h", _TF, scope="basic_rnn_cell"),
        _gru("rzn", _TF_GRU, after=False, scope="gru_cell"),
        CellForm("lstm", "igfo", (*_TF, *_TF_PEEPHOLES, ArraySlot("projection/kernel", "projection")),
            forget_constant=1.0, forget_is_chosen=True, scope="lstm_cell"),
        _gru("rzn", _TF_CUDNN_GRU, after=True, scope="cudnn_compatible_gru_cell", setting="CudnnCompatibleGRUCell"),
        CellForm("lstm", "igfo", _TF, scope="cudnn_compatible_lstm_cell", setting="CudnnCompatibleLSTMCell"),
    ), in_by_out=True, batch_first=True, always_biased=True, chooses="candidate", rnn_activations=None,
        remark="the LSTM state is (c, h); the BlockLSTM op also clips c at 3"),
    Framework("flax", "Flax linen", (
        CellForm("rnn", "h", _slots(W="i/kernel", R="h/kernel", Wb="i/bias")),
        _gru("rzn", _LINEN_GRU, after=True, ordered=False),
        CellForm("lstm", "ifgo", _LINEN_LSTM, ordered=False),
    ), family="Flax", in_by_out=True, batch_first=True, chooses="gates and candidate", rnn_activations=None,
        always_biased=True, also_reads="flax-nnx", evidence="run", remark="the LSTM state is (c, h)"),
    Framework("flax-nnx", "Flax nnx", (
        CellForm("rnn", "h", _NNX),
        _gru("rzn", _NNX, after=True),
        CellForm("lstm", "ifgo", (*_NNX[:2], ArraySlot("dense_h/bias", "Rb")), setting="OptimizedLSTMCell"),
    ), family="Flax", in_by_out=True, batch_first=True, chooses="gates and candidate", rnn_activations=None,
        always_biased=True, also_reads="flax", evidence="run", remark="the LSTM state is (c, h)"),
    Framework("eddl", "EDDL", (
        CellForm("rnn", "h", _slots(W="Wx", R="Wy", Wb="bias")),
        _gru("zrn", _EDDL_GRU, after=True),
        CellForm("lstm", "ifog", _EDDL_LSTM),
    ), in_by_out=True, batch_first=True, rnn_activations=(_RELU, SIGMOID, _HARD, Activation("Affine")),
        hard_sigmoid_slope=0.2, always_biased=True, directions=("forward",),
        remark="accepts `bidirectional`, but computes one direction"),
    Framework("openvino", "OpenVINO", (
        CellForm("rnn", "h", _PLAIN),
        _gru("zrn", _PLAIN, after=False),
        _gru("zrn", (*_PLAIN[:2], ArraySlot(_PLAIN[2].names, "Wb Rb:n")), after=True,
            setting="linear_before_reset=True"),
        CellForm("lstm", "figo", _PLAIN),
    ), naming="axis", batch_first=True, clips=True, has_telling_names=False, rnn_activations=(_RELU, SIGMOID),
        evidence="run"),
    Framework("coreml", "Core ML", (
        CellForm("rnn", "h"), CellForm("gru", "rnz", reset_after=None), CellForm("lstm", "ifog"),
    ), remark="the MIL operators"),
    Framework("coreml-nn", "Core ML NeuralNetwork", (
        _gru("zrn", after=False, ordered=False), CellForm("lstm", "ifgo", ordered=False),
    ), remark="adds 1 to the forget gate if forgetBias is set; clips c at 50"),
    Framework("tflite", "TFLite", (CellForm("rnn", "h"), CellForm("lstm", "ifgo")), remark="the full LSTM kernel"),
    Framework("tflite-basic", "TFLite basic LSTM", (CellForm("lstm", "igfo"),)),
    Framework("tensorrt", "TensorRT", (
        CellForm("rnn", "h"), _gru("zrn", after=True, ordered=False), CellForm("lstm", "iofg", ordered=False),
    ), hard_sigmoid_slope=0.2, remark="IRNNv2Layer, removed in TensorRT 10"),
    Framework("paddle", "PaddlePaddle", _like_torch(_TORCH), naming="suffixes", batch_first=True,
        dense_in_by_out=True, rnn_activations=(_RELU,), directions=("forward", "bidirectional")),
    Framework("mxnet", "MXNet", (
        CellForm("rnn", "h", _MXNET, activations=(_RELU,)),
        CellForm("rnn", "h", _MXNET, setting="RNNCell", is_cell_only=True),
        *_like_torch(_MXNET, ArraySlot("h2r_weight", "projection"))[1:],
    ), naming="prefixes", rnn_activations=(TANH, _RELU), directions=("forward", "bidirectional"),
        remark="RNNCell defaults to tanh, but the RNN layer to ReLU"),
    Framework("mlx", "MLX", (
        CellForm("rnn", "h", _slots(W="Wxh", R="Whh", Wb="bias")),
        _gru("rzn", (*_MLX, ArraySlot("b", "Wb"), ArraySlot("bhn", "Rb:n")), after=True),
        CellForm("lstm", "ifgo", (*_MLX, ArraySlot("bias", "Wb"))),
    ), batch_first=True, rnn_activations=None, evidence="run"),
    Framework("equinox", "Equinox", (
        _gru("rzn", (*_EQUINOX, ArraySlot("bias_n", "Rb:n")), after=True), CellForm("lstm", "ifgo", _EQUINOX),
    ), evidence="run"),
    Framework("rtneural", "RTNeural", (
        _gru("zrn", (*_RTNEURAL[:2], ArraySlot("weights/2", "Wb Rb", rows=2)), after=True),
        CellForm("lstm", "ifgo", _RTNEURAL),
    ), in_by_out=True, batch_first=True, always_biased=True, directions=("forward",),
        remark="its JSON files of Keras layers; its torch files are state dicts"),
    Framework("nam", "NeuralAmpModeler", (CellForm("lstm", "ifgo", _slots(WR="w", Wb="b"), scope="lstm"),),
        batch_first=True, always_biased=True, directions=("forward",), has_telling_names=False,
        remark="a .nam file has each layer's w, b, initial h and initial c in one list, and then the head"),
    Framework("haiku", "Haiku", (
        CellForm("rnn", "h", _HAIKU_RNN, activations=(_RELU,), scope="vanilla_rnn"),
        _gru("zrn", _slots(W="w_i", R="w_h", Wb="b"), after=False, update_replaces=True),
        CellForm("lstm", "igfo", _slots(WR="linear/w", Wb="linear/b"), forget_constant=1.0, scope="lstm"),
    ), in_by_out=True, always_biased=True),
    Framework("caffe", "Caffe", (CellForm("lstm", "ifog", _CAFFE),), directions=("forward",), has_telling_names=False,
        remark="its RNN layer adds a dense layer and tanh on top of h"),
    Framework("ncnn", "ncnn", (CellForm("rnn", "h"), _gru("rzn", after=True), CellForm("lstm", "ifog"))),
    Framework("onednn", "oneDNN", (
        CellForm("rnn", "h"), _gru("zrn", after=False), _gru("zrn", after=True), CellForm("lstm", "ifgo"),
    ), in_by_out=True, remark="each direction runs the whole stack alone"),
    Framework("webnn", "WebNN", (
        _gru("zrn", _WEBNN, after=True, setting="resetAfter: true"),
        _gru("zrn", _WEBNN, after=False, setting="resetAfter: false"),
        CellForm("lstm", "iofg", (*_WEBNN, ArraySlot("peepholeWeight", "P:iof")), peephole_remark=_WEBNN_PEEPHOLES),
    ), naming="axis", remark="r,z,n and i,f,g,o by option"),
    Framework("lux", "Lux", _like_torch(_TORCH), rnn_activations=None, remark="Lux 1; a raw dump is column-major"),
    Framework("lux0.5", "Lux 0.5", (_gru("rzn", after=True), CellForm("lstm", "ifgo"))),
    Framework("tf-block-v2", "TensorFlow BlockLSTMV2", (CellForm("lstm", "ifgo", _TF, scope="lstm"),), in_by_out=True,
        has_telling_names=False),
    Framework("keras-cudnn", "Keras CuDNN", _KERAS_FUSED, family="Keras", in_by_out=True, batch_first=True,
        naming="keras", always_biased=True, evidence="run",
        remark="each gate's block of a kernel is filled as [outputs, inputs], whatever its shape says"),
    Framework("keras1", "Keras 1", (
        _gru("zrn", after=False, activations=(_HARD, TANH)), CellForm("lstm", "igfo", activations=(_HARD, TANH, TANH)),
    ), in_by_out=True, batch_first=True, hard_sigmoid_slope=0.2),
    Framework("flax-conv", "Flax ConvLSTMCell", (CellForm("lstm", "igfo", forget_constant=1.0),), batch_first=True),
    Framework("rnnoise", "RNNoise", (_gru("zrn", after=True),), remark="0.2 and later"),
    Framework("rnnoise0.1", "RNNoise 0.1", (_gru("zrn", after=False, activations=(SIGMOID, _RELU)),), in_by_out=True,
        remark="weights are scaled by 1/256"),
)}
# fmt: on
_OTHER_NAMES = {"torch": "pytorch", "keras3": "keras", "flax-linen": "flax", "nnx": "flax-nnx", "tensorflow1": "tf1"}


def framework_named(name: str) -> Framework:
    wanted = name.lower().replace("_", "-")
    if framework := FRAMEWORKS.get(_OTHER_NAMES.get(wanted, wanted)):
        return framework
    guess = "".join(f" (did you mean {close}?)" for close in get_close_matches(wanted, FRAMEWORKS, n=1))
    raise InputError(f"unknown convention {name!r}{guess}; the conventions are {', '.join(FRAMEWORKS)}")


def framework_with_layout(convention: str | Framework) -> Framework:
    """A framework whose arrays can be read and written."""
    framework = framework_named(convention) if isinstance(convention, str) else convention
    if not framework.has_layout:
        usable = ", ".join(preset.name for preset in FRAMEWORKS.values() if preset.has_layout)
        raise InputError(f"{framework.title} can be named in a diagnosis, but weights are handled only for {usable}")
    return framework


def frameworks_with(cell: Cell, gates: str) -> list[str]:
    """The frameworks that store this gate order."""
    return _titles(lambda framework: any(form.ordered and form.gates == gates for form in framework.forms_of(cell)))


def frameworks_with_reset(after: bool) -> list[str]:
    """The frameworks whose GRU by default resets after, or before, the recurrent product."""
    return _titles(lambda framework: any(form.reset_after is after for form in framework.forms_of("gru")[:1]))


def frameworks_with_update(replaces: bool) -> list[str]:
    """The frameworks in whose GRU z weights the candidate (`replaces`), or the old state."""
    return _titles(lambda framework: any(form.update_replaces == replaces for form in framework.forms_of("gru")))


def frameworks_with_forget_constant(constant: float) -> list[str]:
    """The frameworks that add this non-zero constant to the forget gate at run time."""
    return _titles(lambda framework: any(_near(form.forget_constant, constant) for form in framework.forms_of("lstm")))


def frameworks_with_hard_sigmoid(slope: float) -> list[str]:
    return _titles(lambda framework: _near(framework.hard_sigmoid_slope, slope))


def _near(value: float | None, wanted: float) -> bool:
    return bool(value) and math.isclose(value or 0.0, wanted, rel_tol=1e-3)


def _titles(test: Callable[[Framework], bool]) -> list[str]:
    """Display names, best known first, with a family named once when all its versions qualify."""
    divided = {framework.family for framework in FRAMEWORKS.values() if not test(framework)} | {""}
    chosen = filter(test, FRAMEWORKS.values())
    return list(
        dict.fromkeys(framework.title if framework.family in divided else framework.family for framework in chosen)
    )
