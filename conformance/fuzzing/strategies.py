"""Random forward cases. Each choice lists its plainest value first, which is where shrinking leads."""

from typing import Any, get_args, get_type_hints

from hypothesis import strategies as st

from conformance.errors import InputError
from conformance.suite.cases.forward.values import MAGNITUDES
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.recurrent import LENGTHS


def _declared(key: str) -> tuple[Any, ...]:
    return get_args(get_type_hints(LayerCase)[key])


_GATES = ("Sigmoid", "HardSigmoid", "HardSigmoid(0.3, 0.4)")
_CANDIDATES = (
    *("Tanh", "Relu", "Softsign", "Softplus", "Sigmoid", "LeakyRelu", "LeakyRelu(0.2)", "Elu", "Elu(0.7)"),
    *("Affine(0.5, 0.1)", "ScaledTanh(1.3, 0.6)", "ThresholdedRelu(0.3)", "HardSigmoid"),
)
_CHOICES: dict[str, tuple[Any, ...]] = {
    "cell": ("rnn", "gru-before", "gru-after", "lstm"),
    "direction": ("forward", "reverse", "bidirectional"),
    "dtype": ("float32",) * 5 + ("float16", "float64"),
    "opset": (14, 7, 22),
    "layout": (0, 0, 0, 1),
    "bias": (True, False),
    "initial": ("all", *_declared("initial")),
    "lengths": LENGTHS,
    "clip": (0.0, 0.0, 0.0, 0.7, 2.0),
    "peepholes": (False, False, True),
    "coupled": (False, False, True),
    "outputs": _declared("outputs"),
    "fed": ("", "", *_declared("fed")),
    "shapes": ("static", "dynamic"),
    "layers": (1, 1, 1, 2),
}
# Around the widths of vector registers and tiles, where kernels change their path.
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
_SIZE_KEYS = ("steps", "batch", "input_size", "hidden_size")
_WIDTHS = (32, 64, 96, 128, 192, 256, 384, 512, 1024, 2048, 4096)
_MOST_VALUES = 2_000_000  # in a case: one with more takes seconds, in which a hundred others could be tried
_MOST_STEPS = 2_100
_MAGNITUDES = (8.0, 15.0, 50.0, 100.0, 400.0, 1e3, 1e4, 1e6, 1e12)
# A case has at most one of each list, so that a runtime that refuses some is still tried with the others.
_VALUES: tuple[dict[str, Any], ...] = (
    *({key: size} for size in _MAGNITUDES for key in MAGNITUDES),
    *({"input_scale": 1 / size} for size in _MAGNITUDES),
)
_CALLS: tuple[dict[str, Any], ...] = (
    *({"memory": memory} for memory in _declared("memory")[1:]),
    *({"written_out": written} for written in _declared("written_out")[1:]),
    {"overridable": True},
    {"threads": 4},
    {"repeats": 40},
)


@st.composite
def layer_keys(draw: st.DrawFn) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for key, values in _CHOICES.items():
        value = draw(st.sampled_from(values))
        keys[key] = values[0] if LayerCase.conflict(keys | {key: value}) else value
    non_finite = tuple({"non_finite": word} for word in _declared("non_finite")[1:])
    additions = [
        {"activations": draw(_activations(keys["cell"]))},
        draw(_sometimes(_VALUES, non_finite)),
        draw(_sometimes(_CALLS)),
    ]
    for addition in additions:
        if not LayerCase.conflict(keys | addition):
            keys |= addition
    return keys | draw(_sizes(keys))


def _sometimes(*lists: tuple[dict[str, Any], ...]) -> st.SearchStrategy[dict[str, Any]]:
    """Draw one addition or none. None is twice as likely as one from any given list."""
    return st.sampled_from([({},), ({},), *lists]).flatmap(st.sampled_from)


@st.composite
def _activations(draw: st.DrawFn, cell: str) -> str:
    sides = []
    for _ in range(draw(st.sampled_from((0, 0, 1, 2)))):
        gate, first, second = (draw(st.sampled_from(names)) for names in (_GATES, _CANDIDATES, _CANDIDATES))
        sides.append({"rnn": first, "lstm": f"{gate} {first} {second}"}.get(cell, f"{gate} {first}"))
    return " / ".join(sides)


@st.composite
def _sizes(draw: st.DrawFn, keys: dict[str, Any]) -> dict[str, int]:
    """Draw sizes that are all small, or some of them near a larger width."""
    sizes = {key: draw(st.sampled_from(_SIZES)) for key in _SIZE_KEYS}
    for _ in range(draw(st.sampled_from((0, 0, 1, 3)))):
        key = draw(st.sampled_from(_SIZE_KEYS))
        larger = sizes | {key: draw(st.sampled_from(_WIDTHS)) + draw(st.sampled_from((0, 1, -1, 3)))}
        if _is_affordable(keys | larger):
            sizes = larger
    return sizes


def _is_affordable(keys: dict[str, Any]) -> bool:
    try:
        return keys["steps"] * keys.get("repeats", 1) <= _MOST_STEPS and LayerCase(**keys).values <= _MOST_VALUES
    except InputError:
        return False
