"""Inputs, weights or biases that are multiplied by a constant, which the search fits."""

from collections.abc import Iterator
from functools import partial
from math import copysign, exp, log

from conformance.causes.change import RARE, Change, Constant, sets
from conformance.causes.registry import setting
from conformance.reference.layer import Feed, Layer

_RARITY = RARE + 0.5  # after every unfitted change that could mean the same
_NEAREST = 0.003  # to 1: a nearer factor could absorb any small error. 255/256 is still told.
_FURTHEST = 12.0  # in logarithms: beyond it the tensor is as good as zero, or saturates every gate
_STARTS = (0.5, 2.0)
_FIT_STARTS = tuple(sign * log(factor) for factor in (1.26, 2, 3, 10) for sign in (1, -1))
_INPUT_RANGES = (255.0, 32768.0)  # of pixels and of 16-bit audio, which one side normalises
_RANGE_RATIOS = (128 / 127, 256 / 255, 32768.0)
_ROUGHLY = 0.01  # how far 8-bit weights can sway a fitted factor

# By label: the subject, and which of W, R and the biases it scales.
_SCOPES = {
    "inputs": ("The inputs X (or the input weights W, which looks the same)", "W"),
    "recurrent-weights": ("The recurrent weights R", "R"),
    "weights": ("W and R", "WR"),
    "all": ("W, R and the biases", "WRB"),
}


@setting
def scales(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield the factors from which the search starts, for each set of tensors."""
    for label, (_, tensors) in _SCOPES.items():
        if layer.B is not None or "B" not in tensors:
            yield from (_scaled(label, log(factor)) for factor in _STARTS)
    for size in _INPUT_RANGES:
        yield from (_scaled("inputs", sign * log(size)) for sign in (1, -1))
    if layer.B is not None:
        yield scaled_biases(_STARTS[0])
    yield _inputs_zero()


def _inputs_zero() -> Change:
    """Return the change that reads the inputs as zeros.

    It shares its constant with the fitted factor, so that one that is as good as 0 counts as the same answer.
    """
    return _scaled("inputs", -_FURTHEST).but(
        label="inputs-zero",
        settings=sets("storage", w_scale=0.0),
        summary="The inputs X (or the input weights W, which looks the same) are read as zeros.",
        remedy="Check that the inputs arrive, and that W is loaded.",
        rarity=RARE,
        fitted=False,
    )


def _scaled(label: str, logarithm: float) -> Change:
    subject, tensors = _SCOPES[label]
    factor = exp(copysign(min(max(abs(logarithm), _NEAREST), _FURTHEST), logarithm))
    settings = sets("storage", **{f"{name.lower()}_scale": factor for name in tensors if name != "B"})
    if "B" in tensors:
        settings += sets("bias", input_scale=factor, recurrent_scale=factor)
    constant = Constant(f"scale of {label}", logarithm, partial(_scaled, label), _plain_factors, _FIT_STARTS)
    return _change(label, subject, factor).but(settings=settings, constant=constant)


def _plain_factors(logarithm: float) -> list[float]:
    """Return the logarithms of nearby factors that people write: of few digits, their inverses, and ranges' ratios."""
    plain = [sign * log(float(f"{exp(sign * logarithm):.{digits}g}")) for digits in (1, 2, 3) for sign in (1, -1)]
    plain += [sign * log(ratio) for ratio in _RANGE_RATIOS for sign in (1, -1)]
    near = [value for value in plain if abs(value - logarithm) < _ROUGHLY and abs(value) >= _NEAREST]
    return list(dict.fromkeys(round(value, 12) for value in near))


def scaled_biases(factor: float) -> Change:
    """Return the change that multiplies the biases. Its constant is no logarithm, since 0 is the dropped bias."""
    used = 1 + copysign(max(abs(factor - 1), _NEAREST), factor - 1)
    settings = sets("bias", input_scale=used, recurrent_scale=used)
    constant = Constant("scale of biases", factor, scaled_biases, starts=(0.2, 0.5, 0.85, 1.5, 2.0))
    return _change("biases", "The biases", used).but(settings=settings, constant=constant)


def _change(label: str, subject: str, factor: float) -> Change:
    inverse = f" (1/{1 / factor:.5g})" if 0 < factor < 0.5 else ""
    return Change(
        "scale",
        label,
        (),
        f"{subject} are multiplied by {factor:.5g}{inverse}.",
        "Normalise the inputs, and scale the stored weights, in the same way on both sides.",
        _RARITY,
        per_direction=False,
        fitted=True,
    )
