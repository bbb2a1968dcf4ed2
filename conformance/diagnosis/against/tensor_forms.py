"""The forms in which an export may hold a source's tensor, and whether a constant is one of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.diagnosis.against.named_tensors import NamedTensor
from conformance.reference.layer import Array
from conformance.reference.tolerance import PRECISIONS, Precision, errors, magnitude

_EPSILONS = (1e-5, 1e-3, 1e-4, 1e-6, 1e-7, 1e-8, 1e-2, 1.001e-5, 2e-5)  # that frameworks and their models use
_FOLD_GAIN = 2.0  # a fold rounds several times
_SMALLEST_NORMAL = 2.0**-14  # of float16, below which its steps get no finer
_GLANCE = 16  # values that are compared before all are
_MOST_PIECES = 16
_FOLDED_INTO = ("Conv", "ConvTranspose", "Gemm")


@dataclass(frozen=True, eq=False)
class TensorForm:
    """Values, times a factor, that are made from some of the source's tensors."""

    parts: tuple[NamedTensor, ...]  # the first gives its layout
    values: Array
    factor: Array | float = 1.0
    terms: Array | float = 0.0  # the size of what was added up, which may have cancelled
    epsilon: float | None = None  # set if it is computed
    piece: tuple[int, int] = (0, 1)  # which of how many equal pieces


def rounding_of(values: Array, precision: Precision) -> Array:
    """Return how far each value may move by being stored in this precision, on either side."""
    return np.asarray(2 * precision.unit * (np.abs(values) + _SMALLEST_NORMAL))


def coarsest(*arrays: Array) -> Precision:
    types = {array.dtype.name for array in arrays}
    return PRECISIONS[next((name for name in ("bfloat16", "float16") if name in types), "float32")]


def plain(tensor: NamedTensor) -> TensorForm:
    return TensorForm((tensor,), tensor.values)


def pieces(tensor: NamedTensor, constant: NamedTensor) -> list[TensorForm]:
    """Return a tensor cut along its first axis, as a stack's initial state or an attention's projections are."""
    values, forms = np.atleast_1d(tensor.values), []
    for count in range(2, min(_MOST_PIECES + 1, values.size)):
        if len(values) % count == 0 and constant.values.size % (values.size // count) == 0:
            cut = enumerate(np.split(values, count))
            forms += [TensorForm((tensor,), piece, piece=(index, count)) for index, piece in cut]
    return forms


def normalisers(source: Sequence[NamedTensor]) -> list[dict[str, NamedTensor]]:
    """Return by role the tensors of each BatchNorm, and of each other layer that has a variance or a deviation."""
    modules: dict[str, dict[str, NamedTensor]] = defaultdict(dict)
    for tensor in source:
        # A graph's own arithmetic gives a variance no role, but its name does.
        if role := tensor.role or next((path[-1] for path in tensor.paths if path[-1] in ("var", "std")), None):
            modules[tensor.module].setdefault(role, tensor)
    found = []
    for roles in modules.values():
        if spread := roles.get("std") or roles.get("var"):
            found.append({role: tensor for role, tensor in roles.items() if tensor.values.size == spread.values.size})
    return found


def folds(
    normaliser: dict[str, NamedTensor], source: Sequence[NamedTensor], constant: NamedTensor
) -> Iterator[TensorForm]:
    """Yield what a normaliser may have been folded into, alone or with the layer before it."""
    values = {role: tensor.values.astype(np.float64).ravel() for role, tensor in normaliser.items()}
    size = len(next(iter(values.values())))
    if constant.values.size % size:
        return
    others = [tensor for tensor in source if tensor not in normaliser.values() and "mean" in normaliser]
    layers = [tensor for tensor in others if tensor.values.size == constant.values.size]
    mean, beta = values.get("mean", 0.0), values.get("bias", 0.0)
    for epsilon, spread, parts in _spreads(normaliser, values):
        scale = values.get("weight", 1.0) / spread
        scaling = (*parts, *([normaliser["weight"]] if "weight" in normaliser else []))
        shifting = (*scaling, *(normaliser[role] for role in ("mean", "bias") if role in normaliser))
        terms = np.abs(mean * scale) + np.abs(beta)
        if constant.values.size == size:
            if constant.operator != "Mul":
                yield TensorForm(parts, spread, epsilon=epsilon)
            if constant.operator != "Div":
                yield TensorForm(parts, 1 / spread, epsilon=epsilon)
                yield TensorForm(scaling, scale, epsilon=epsilon)
            yield TensorForm(shifting, beta - mean * scale, terms=terms, epsilon=epsilon)
        for tensor in layers:
            if tensor.values.ndim == 1 and tensor.values.size == size and tensor.role in ("bias", None):
                shift = tensor.values.astype(np.float64) * scale
                yield TensorForm((tensor, *shifting), shift + beta - mean * scale, 1.0, terms + np.abs(shift), epsilon)
            elif tensor.values.ndim > 1:
                for factor in _along_outputs(scale, tensor, constant):
                    yield TensorForm((tensor, *scaling), tensor.values, factor, epsilon=epsilon)


def _spreads(
    normaliser: dict[str, NamedTensor], values: dict[str, Array]
) -> Iterator[tuple[float, Array, tuple[NamedTensor, ...]]]:
    """Yield each epsilon with the divisor that it gives, and the tensors that this stands for."""
    parts = tuple(normaliser[role] for role in ("var", "std") if role in normaliser)
    is_redundant = len(parts) == 1 or is_square_of(*parts)
    for epsilon in (*_EPSILONS, 0.0):
        if "var" in values:
            variance = np.abs(values["var"])
            yield epsilon, np.sqrt(variance + epsilon), parts if is_redundant else parts[:1]
            if "weight" not in values:  # no BatchNorm, but a normaliser of inputs
                yield epsilon, np.sqrt(variance) + epsilon, parts if is_redundant else parts[:1]
        if "std" in values:
            yield epsilon, values["std"] + epsilon, parts if is_redundant else parts[1:]


def is_square_of(variance: NamedTensor, deviation: NamedTensor) -> bool:
    """Return whether a normaliser that keeps both holds the same thing twice."""
    squares = deviation.values.astype(np.float64).ravel() ** 2
    limit = coarsest(variance.values, deviation.values).rounding(_FOLD_GAIN) * squares
    return bool((errors(variance.values.astype(np.float64).ravel(), squares) <= limit).all())


def _along_outputs(scale: Array, kernel: NamedTensor, constant: NamedTensor) -> Iterator[Array]:
    """Yield a factor for each output channel, shaped to multiply the kernel."""
    shape, rank = kernel.values.shape, kernel.values.ndim
    if constant.operator == "ConvTranspose" and kernel.layout != "outputs last":  # [inputs, outputs in a group, ...]
        groups = len(scale) // shape[1]
        if groups and len(scale) == groups * shape[1] and shape[0] % groups == 0:
            rows = np.repeat(scale.reshape(groups, -1), shape[0] // groups, axis=0)
            yield rows.reshape(shape[:2] + (1,) * (rank - 2))
        return
    last = -2 if constant.operator == "ConvTranspose" or (rank > 2 and shape[-1] == 1) else -1
    for axis in {"outputs first": [0], "outputs last": {last, -1}, None: [0, -1]}[kernel.layout]:
        if shape[axis] == len(scale):
            yield np.moveaxis(scale.reshape((-1,) + (1,) * (rank - 1)), 0, axis)


def orders(form: TensorForm, constant: NamedTensor) -> list[tuple[int, ...]]:
    """Return the orders of the form's axes in which the constant may hold it."""
    source, rank = form.parts[0], form.values.ndim
    same = tuple(range(rank))
    turned = (rank - 1, rank - 2, *same[:-2]) if rank > 1 else same  # a matrix transposed, or Keras's kernel
    swapped = (*same[:-2], rank - 1, rank - 2) if rank > 1 else same
    fitting = [
        order
        for order in dict.fromkeys((same, turned, swapped))
        if _fits(tuple(form.values.shape[axis] for axis in order), constant)
    ]
    if source.layout and constant.layout:
        meant = same if source.layout == constant.layout else turned
    elif rank > 2 or _keeps_its_name(source, constant):
        meant = turned if source.layout == "outputs last" and rank > 2 else same
    else:
        return fitting
    return [meant] if meant in fitting else fitting


def _keeps_its_name(source: NamedTensor, constant: NamedTensor) -> bool:
    """Return whether the constant is stored under the tensor's own name, and so as the source has it."""
    return constant.operator not in ("MatMul", "Gemm") and source.name.endswith(constant.name)


def _fits(shape: tuple[int, ...], constant: NamedTensor) -> bool:
    """Return whether the constant could hold values of this shape.

    Axes of length 1 do not count, a vector may be reshaped, and a state may be repeated for the batch.
    """
    wanted = constant.values.shape
    ours, theirs = ([length for length in lengths if length != 1] for lengths in (shape, wanted))
    if ours == theirs or (len(ours) == 1 and ours[0] == constant.values.size and constant.layout is None):
        return True
    if constant.role or not ours or len(wanted) != 3:
        return False
    return ours == [length for length in (wanted[0], wanted[2]) if length != 1] or ours == [wanted[2]]


def arranged(values: Array | float, form: TensorForm, order: tuple[int, ...], constant: NamedTensor) -> Array:
    """Return values that broadcast to the form's, in the constant's shape."""
    ordered, wanted = np.broadcast_to(values, form.values.shape).transpose(order), constant.values.shape
    if ordered.size == constant.values.size:
        return ordered.reshape(wanted)
    return np.broadcast_to(ordered.reshape(-1, 1, wanted[-1]), wanted)


def wrong_values(
    form: TensorForm, order: tuple[int, ...], constant: NamedTensor, precision: Precision | None = None
) -> Array:
    """Return which of the constant's values are not the form's, within rounding."""
    precision = precision or coarsest(constant.values, *(part.values for part in form.parts))
    expected = form.values.astype(np.float64) * form.factor
    printed = max(float(np.max(part.slack)) for part in form.parts)
    limit = rounding_of(expected, precision) + printed
    if form.epsilon is not None:
        limit = limit + (precision.rounding(_FOLD_GAIN) + printed) * (np.abs(expected) + form.terms)
    elif form.parts[0].operator in _FOLDED_INTO:  # each of two exports may have folded a BatchNorm into it
        limit = limit + _FOLD_GAIN * rounding_of(np.asarray(magnitude(form.parts[0].values)), PRECISIONS["float32"])
    expected, limit = (arranged(array, form, order, constant) for array in (expected, np.nan_to_num(limit, posinf=0)))
    return np.asarray(~(errors(constant.values.astype(np.float64), expected) <= limit + constant.slack))


def holds(constant: NamedTensor, form: TensorForm, precision: Precision | None = None) -> bool:
    """Return whether the constant is this form, in an order of axes that its use allows."""
    return any(
        _holds_at_a_glance(constant, form, order, precision)
        and not wrong_values(form, order, constant, precision).any()
        for order in orders(form, constant)
    )


def _holds_at_a_glance(
    constant: NamedTensor, form: TensorForm, order: tuple[int, ...], precision: Precision | None
) -> bool:
    """Return whether the constant's first few values are the form's.

    Large tensors are tried in many forms, and their first few values rule out nearly all.
    """
    if form.values.size != constant.values.size or form.values.size <= _GLANCE**2:
        return True
    values, factor, terms = (
        np.broadcast_to(array, form.values.shape).transpose(order).flat[:_GLANCE]
        for array in (form.values, form.factor, form.terms)
    )
    slack = np.broadcast_to(constant.slack, constant.values.shape).flat[:_GLANCE]
    start = replace(constant, values=constant.values.flat[:_GLANCE], slack=slack)
    return not wrong_values(replace(form, values=values, factor=factor, terms=terms), (0,), start, precision).any()
