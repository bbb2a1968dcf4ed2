"""What can go wrong with any tensor that a model stores, whatever cell or layer it belongs to.

These need no knowledge of the model, so they serve a Mamba as well as the layers around an LSTM. There are many, and
each costs a pass. They are a last resort, and any other cause that fits takes their place.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, pairwise, permutations
from math import exp, isclose

import numpy as np

from conformance.causes.change import ANY_TENSOR, FREE_FIT, RAREST, Change, Unknowns
from conformance.causes.effects import EditParts
from conformance.causes.registry import Situation, edit
from conformance.reference.layer import Array, Tensors
from conformance.reference.variation import StoredTensor, Variation
from conformance.wording import listed

_MOST_FITTED_VALUES = 256  # each costs a pass
_SPARE_VALUES = 16  # of the outputs, beyond one and a half for each fitted value
_MOST_PERMUTED = 4  # blocks, of which every order is tried. Of more, each pair is exchanged
_MOST_BLOCKS = 8
_NEAR = 0.01
Group = Sequence[StoredTensor]  # one tensor, or those that share a mistake
Rewrite = Callable[[Array], Array]


def _named(group: Group) -> str:
    if len(group) > 1:
        return "Each of the tensors " + listed([f'"{tensor.name}"' for tensor in group])
    (tensor,) = group
    is_anonymous = tensor.user and re.search(r"::|^val_|Constant|^\d+$", tensor.name)
    return f'The tensor "{tensor.name}"' + (f' (of the node "{tensor.user}")' if is_anonymous else "")


def _replacing(group: Group, new_values: Callable[[], Iterable[Array]]) -> EditParts:
    def variation() -> Variation:
        stored: Tensors = {}
        for tensor, values in zip(group, new_values(), strict=True):
            stored |= dict.fromkeys((tensor.name, *tensor.copies), values)
            stored |= dict.fromkeys(tensor.complements, 1 - values)
        return Variation(stored)

    return EditParts(variation)


def _change(group: Group, name: str, what: str, remedy: str, tier: float, rewrite: Rewrite) -> Change:
    """Return the change that rewrites each tensor. Those of a lower `tier` are tried first."""
    kind, _, label = name.partition(".")
    effect = _replacing(group, lambda: (rewrite(tensor.values.astype(np.float64)) for tensor in group))
    rarity = RAREST + tier + 0.5 * (group[0].values.size == 1)
    nodes = tuple(tensor.name for tensor in group)
    summary = f"{_named(group)} {what}."
    return Change(kind, label, (), summary, remedy, rarity, nodes=nodes, effect=effect, resort=ANY_TENSOR)


def _groups(situation: Situation) -> list[Group]:
    """Return each tensor alone, and with its like in the other layers: a port tends to repeat its mistake."""
    tensors = list(situation.parts.tensors.values())
    alike: dict[object, list[StoredTensor]] = {}
    for tensor in tensors:
        place = re.sub(r"\d+", "", f"{tensor.name} {tensor.user}").replace("_", "")
        alike.setdefault((place, tensor.values.shape, tensor.role), []).append(tensor)
    return [*(group for group in alike.values() if len(group) > 1), *([tensor] for tensor in tensors)]


@edit
def sizes_of_tensors(situation: Situation) -> Iterator[Change]:
    """Yield each tensor dropped, doubled, negated, and times any factor."""
    for group in _groups(situation):
        values, role = group[0].values, group[0].role
        if not values.any():
            continue
        kind, load = "bias" if role == "term" else "scale", "Check that it is loaded, and used once."
        yield _change(group, f"{kind}.tensor-dropped", "is dropped, or is all zeros", load, 0, np.zeros_like)
        if role != "term" and (role == "factor" or values.ndim < 2) and (values != 1).any():
            yield _change(group, "scale.tensor-left-out", "is left out, or is all ones", load, 0, np.ones_like)
        twice = "is added twice" if role == "term" else "is doubled"
        yield _change(group, f"{kind}.tensor-doubled", twice, load, 0, partial(np.multiply, 2))
        yield _change(group, f"{kind}.tensor-negated", "has the wrong sign", "Check its sign.", 1, np.negative)
        if role == "factor" and values.all() and (values != 1).any():
            yield _change(group, "scale.tensor-squared", "is applied twice", load, 1, np.square)
            remedy = "Check whether to multiply or to divide by it."
            yield _change(group, "scale.tensor-inverted", "is inverted", remedy, 1, np.reciprocal)
        unknowns = Unknowns(np.zeros(1), partial(_scaled, group), partial(_has_a_name, values))
        yield _scaled(group, unknowns.start).but(unknowns=unknowns)


def _scaled(group: Group, logarithm: Array) -> Change:
    factor, remedy = exp(logarithm[0]), "Look for a factor that only one side applies."
    change = _change(
        group, "scale.tensor-scaled", f"is multiplied by {factor:.4g}", remedy, 1, partial(np.multiply, factor)
    )
    return change.but(fitted=True)


def _has_a_name(values: Array, logarithm: Array) -> bool:
    """Return whether the factor is as good as one that drops or doubles the tensor, or that leaves a number out."""
    factor = exp(logarithm[0])
    number = abs(float(values.flat[0])) if values.size == 1 else 1.0
    usual = (2.0,) if number == 1 else (2.0, number, 1 / number, number**-2)
    return factor < _NEAR**2 or any(isclose(factor, other, rel_tol=_NEAR) for other in usual)


@edit
def layouts_of_tensors(situation: Situation) -> Iterator[Change]:
    """Yield each matrix transposed in memory, and each kernel reversed."""
    for group in _groups(situation):
        shape = group[0].values.shape
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        remedy = f"Read it with the shape {list(shape)}, the last axis fastest."
        for first, second in combinations(axes, 2):
            name = "weight-layout.tensor-transposed" + (f".axes{first}{second}" if len(axes) > 2 else "")
            what = f"has its axes {first} and {second} swapped" if len(axes) > 2 else "is transposed"
            yield _change(group, name, what, remedy, 0, partial(_transposed, first, second))
            if shape[first] != shape[second]:
                what = f"{what}: it is read as if it were stored the other way round"
                yield _change(group, f"{name}.read", what, remedy, 0.2, partial(_read_transposed, first, second))
        if len(shape) > 2 and max(axes, default=0) > 1:
            remedy = "Frameworks slide a kernel along without reversing it."
            reverse = partial(np.flip, axis=tuple(range(2, len(shape))))
            yield _change(group, "weight-layout.tensor-reversed", "has its taps reversed", remedy, 0, reverse)


def _transposed(first: int, second: int, values: Array) -> Array:
    return values.swapaxes(first, second).reshape(values.shape)


def _read_transposed(first: int, second: int, values: Array) -> Array:
    return values.reshape(values.swapaxes(first, second).shape).swapaxes(first, second)


@edit
def exchanged_tensors(situation: Situation) -> Iterator[Change]:
    tensors = [tensor for tensor in situation.parts.tensors.values() if tensor.values.size > 1]
    for one, other in combinations(tensors, 2):
        if one.values.shape == other.values.shape and not np.array_equal(one.values, other.values):
            yield Change(
                "wiring",
                "tensors-exchanged",
                (),
                f"{_named([one])} and t{_named([other])[1:]} are exchanged.",
                "Load each by its name, and not by its place in the file.",
                RAREST + 1.1,
                resort=ANY_TENSOR,
                nodes=(one.name, other.name),
                effect=_replacing((one, other), partial(iter, (other.values, one.values))),
            )


@edit
def blocks_of_tensors(situation: Situation) -> Iterator[Change]:
    """Yield the blocks along an axis in another order: in one tensor, or as with gates in all that have that axis."""
    tensors, splits = situation.parts.tensors.values(), sorted(situation.parts.splits)
    most = 2 if situation.calls else _MOST_PERMUTED  # the layers around an RNN, GRU or LSTM have no gates
    for group in _groups(situation):
        for axis, length in enumerate(group[0].values.shape):
            for sizes, tier in _ways_to_cut(length, splits, most):
                if axis < 2 or max(sizes) > 1:  # a kernel's taps are no blocks, and may only be reversed
                    yield from _reorderings(group, "weight-layout.tensor-blocks", sizes, tier, axis)
    for sizes in splits:
        sharing = [tensor for tensor in tensors if tensor.values.shape.count(sum(sizes)) == 1]
        if len(sharing) > 1 and len(sizes) <= _MOST_BLOCKS:
            yield from _reorderings(sharing, "gate-order.tensor-blocks", sizes, 0.6, None)


def _ways_to_cut(length: int, splits: Sequence[tuple[int, ...]], most: int) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield the sizes of blocks, with their tier: as the graph cuts an axis of this length, and then evenly."""
    used = [sizes for sizes in splits if sum(sizes) == length and 1 < len(sizes) <= _MOST_BLOCKS]
    yield from ((sizes, 0.7) for sizes in used)
    for count in range(2, most + 1):
        if not length % count and (sizes := (length // count,) * count) not in used:
            yield sizes, 1.3 if count == 2 else count - 1


def _reorderings(group: Group, name: str, sizes: tuple[int, ...], tier: float, axis: int | None) -> Iterator[Change]:
    count, length = len(sizes), sum(sizes)
    blocks = np.split(np.arange(length), np.cumsum(sizes)[:-1])
    where = f"the axis of length {length}" if axis is None else f"axis {axis}"
    name += "" if axis is None else f".axis{axis}"
    remedy = f"Take the blocks as they are stored. Their sizes are {', '.join(map(str, sizes))}."
    for order in _orders(count):
        places = np.concatenate([blocks[number] for number in order])
        numbers = [str(number + 1) for number in order]
        what = f"has its {count} blocks along {where} in the order {', '.join(numbers)}"
        label = f"{name}.{''.join(numbers)}" + ("" if len(set(sizes)) == 1 else f".of-{'-'.join(map(str, sizes))}")
        if not _is_a_coarser_order(order, sizes):
            yield _change(group, label, what, remedy, tier, partial(_taken, places, axis))
    if len(set(sizes)) == 1 and sizes[0] > 1:
        for label, rows in (("interleaved", count), ("deinterleaved", sizes[0])):
            places = np.arange(length).reshape(rows, -1).T.ravel()
            what = f"has its {count} blocks along {where} {label}"
            yield _change(group, f"{name}.{label}-{count}", what, remedy, tier + 0.1, partial(_taken, places, axis))


def _orders(count: int) -> list[tuple[int, ...]]:
    if count <= _MOST_PERMUTED:
        return list(permutations(range(count)))[1:]
    pairs = combinations(range(count), 2)
    return [tuple({one: other, other: one}.get(at, at) for at in range(count)) for one, other in pairs]


def _is_a_coarser_order(order: tuple[int, ...], sizes: tuple[int, ...]) -> bool:
    """Return whether it only exchanges the halves, which has a name of its own."""
    return order == (2, 3, 0, 1) and len(set(sizes)) == 1


def _taken(places: Array, axis: int | None, values: Array) -> Array:
    return values.take(places, values.shape.index(len(places)) if axis is None else axis)


def blank_tensors(tensors: Iterable[StoredTensor]) -> list[StoredTensor]:
    """Return the small tensors that do nothing: terms of zeros, and factors of ones."""
    small = (tensor for tensor in tensors if 1 < tensor.values.size <= _MOST_FITTED_VALUES and tensor.role != "other")
    return [tensor for tensor in small if (tensor.values == (tensor.role == "factor")).all()]


@edit
def lost_tensors(situation: Situation) -> Iterator[Change]:
    """Yield other values for a blank tensor, or for a neighbouring pair such as a normaliser's mean and deviation."""
    blank = blank_tensors(situation.parts.tensors.values())
    pairs = [
        pair
        for pair in pairwise(blank)
        if pair[0].role != pair[1].role and pair[0].values.shape == pair[1].values.shape
    ]
    evidence = sum(len(np.unique(situation.observed[name])) for name in situation.wrong) if blank else 0
    for group in [*([tensor] for tensor in blank), *pairs]:
        start = np.concatenate([tensor.values.ravel() for tensor in group]).astype(np.float64)
        if evidence >= 1.5 * len(start) + _SPARE_VALUES:
            yield _with_values(group, start).but(unknowns=Unknowns(start, partial(_with_values, group)))


def _with_values(group: Group, values: Array) -> Change:
    parts = [part.reshape(group[0].values.shape) for part in np.split(values, len(group))]
    sentences = [
        f"{_named([tensor])} is all {'ones' if tensor.role == 'factor' else 'zeros'} in the model, but the outputs "
        f"come from other values, between {part.min():.3g} and {part.max():.3g}."
        for tensor, part in zip(group, parts, strict=True)
    ]
    return Change(
        "bias" if group[0].role == "term" else "scale",
        "tensor-lost",
        (),
        " ".join(sentences),
        "The model was probably exported before that was loaded, as happens to an input normaliser. Export it again.",
        RAREST + 1.2,
        resort=FREE_FIT,
        fitted=True,
        nodes=tuple(tensor.name for tensor in group),
        effect=_replacing(group, partial(iter, parts)),
        unrepairable="its values were only fitted to these outputs",
    )
