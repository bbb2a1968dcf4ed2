"""Which layer or tensor of a target's checkpoint each one of the source goes into."""

import shlex
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

from conformance.errors import InputError
from conformance.frameworks.chains.links import Dense, Embedding, Recurrent
from conformance.frameworks.finding.keys import chosen_by, slashed
from conformance.frameworks.finding.same_module import same_modules
from conformance.reference.layer import Array
from conformance.wording import listed

Weighted: TypeAlias = Recurrent | Dense | Embedding


def paired_layers(sources: Sequence[Weighted], homes: Sequence[Weighted], told: Sequence[str]) -> dict[str, str]:
    """Return the name of each source layer's place, where `told` or the names settle it. `told` is as --pair has it."""
    ours, theirs = ({link.name: _sizes(link) for link in links} for links in (sources, homes))
    pairs: dict[str, str] = {}
    for pair in told:
        source, _, home = pair.partition("=")
        chosen = _chosen(source, ours, "source"), _chosen(home, theirs, "target")
        found = same_modules(*chosen)
        if len(found) < len(chosen[0]):
            raise InputError(
                f"--pair {pair} does not give each of {listed(list(chosen[0]))} one place of its own sizes among "
                f"{listed(list(chosen[1]))}"
            )
        pairs |= found
        for name, other in found.items():
            del ours[name], theirs[other]
    for is_recurrent in (True, False):
        names = [
            {link.name for link in links if isinstance(link, Recurrent) == is_recurrent} for links in (sources, homes)
        ]
        pairs |= same_modules(
            {name: sizes for name, sizes in ours.items() if name in names[0]},
            {name: sizes for name, sizes in theirs.items() if name in names[1]},
        )
    return pairs


def pairing_advice(link: Weighted, homes: Sequence[Weighted], pairs: Mapping[str, str]) -> str:
    """Return how to say where an unpaired layer goes, or nothing if no free place has its sizes."""
    free = [home.name for home in homes if _sizes(home) == _sizes(link) and home.name not in pairs.values()]
    if not free:
        return ""
    return (
        f"The names do not say whether {link.name} goes into {' or '.join(free)}; say it with --pair "
        f"{shlex.quote(link.name)}=NAME, once for each such layer. "
    )


def namesake_tensors(
    ours: Mapping[str, Array], theirs: Mapping[str, Array], example: tuple[str, str]
) -> dict[str, str]:
    """Pair the tensors of one shape and name. `example` is one weight's key on both sides, which shows any wrappers."""
    first, second = (slashed(key).split("/") for key in example)
    while first and second and first[-1] == second[-1]:
        del first[-1], second[-1]
    by_path = {tuple(slashed(key).split("/")): key for key in theirs}
    pairs = {}
    for key, array in ours.items():
        path = slashed(key).split("/")
        # The last parts of the example may be a layer that was renamed, and no wrapper.
        for cut in range(min(len(first), len(second)) + 1):
            old, new = first[: len(first) - cut], second[: len(second) - cut]
            other = by_path.get((*new, *path[len(old) :])) if path[: len(old)] == old else None
            if other is not None and theirs[other].shape == array.shape:
                pairs[key] = other
                del by_path[tuple(slashed(other).split("/"))]
                break
    return pairs


def _sizes(link: Weighted) -> Hashable:
    if isinstance(link, Recurrent):
        return link.layer.cell, link.layer.W.shape, link.layer.R.shape
    return isinstance(link, Dense), link.matrix.shape


def _chosen(name: str, layers: Mapping[str, Hashable], side: str) -> dict[str, Hashable]:
    names = [name] if name in layers else chosen_by(name, layers)
    if not name or not names:
        raise InputError(
            f"--pair takes SOURCE=TARGET, and the {side} has no layer {name!r} left to pair; it has "
            f"{listed(list(layers), 12)}"
        )
    return {chosen: layers[chosen] for chosen in names}
