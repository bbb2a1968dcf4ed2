"""What a chain takes for granted about its file, where that could be the very fault."""

import re
import shlex
from itertools import combinations

from conformance.attribution import doubts
from conformance.attribution.doubts import Assumption
from conformance.diagnosis.weights.loaded_weights import LoadedWeights
from conformance.frameworks.chains import guessing
from conformance.frameworks.chains.chain import Links
from conformance.frameworks.chains.links import ChainLink, Recurrent, Reduction, SkipStart
from conformance.frameworks.finding.keys import is_numbered_before, is_positional, is_sorted
from conformance.frameworks.finding.trained import trained_keys


def assumptions_of(weights: LoadedWeights, links: Links) -> list[Assumption]:
    """Return each way in which this chain is less, or other, than the model in the file."""
    modules, stated = weights.options.get("modules", ()), weights.parts.stated
    if weights.options.get("keys"):  # the user has picked the arrays
        return []
    if stated is not None and not modules and (left_out := _left_out(stated, links)):
        return [doubts.unused_links(left_out, _how_to_narrow(weights))]

    assumptions = []
    if weights.chain is None and (unused := _unused_trained_keys(weights, links)):
        assumptions.append(doubts.unused_weights(unused, _how_to_narrow(weights)))
    if stated is None and (exchanged := _exchanged(weights, links)):
        assumptions.append(doubts.layer_order(*exchanged))
    return assumptions


def unused_keys(weights: LoadedWeights, links: Links) -> list[str]:
    """Return the keys of the file's tensors, trained or not, that the chain does not use."""
    used = weights.keys_used_by(links)
    return [key for key in weights.unpacked.unused if key not in used and weights.file.arrays[key].ndim]


def _unused_trained_keys(weights: LoadedWeights, links: Links) -> list[str]:
    arrays, used = weights.file.arrays, weights.keys_used_by(links)
    recurrent = [key for link in weights.parts.recurrent for key in link.keys]
    trained = trained_keys(arrays, recurrent, weights.options.get("modules", ()))
    return [key for key in trained if key in weights.unpacked.unused and key not in used]


def _left_out(stated: Links, links: Links) -> list[str]:
    """Return the stated links that this chain lacks.

    A final state is an output of the recurrent layer itself, so the link that picks it is not missed.
    """
    return [
        str(link)
        for link in stated
        if link not in links
        and not isinstance(link, SkipStart)
        and not (isinstance(link, Reduction) and link.name == "final state")
    ]


def _how_to_narrow(weights: LoadedWeights) -> str:
    if is_positional(weights.file.arrays):
        return "give only that part's weights"
    names = dict.fromkeys(re.sub(r"\.l\d+$", "", link.name) for link in weights.parts.recurrent)
    return "name it: " + " ".join(f"--module {shlex.quote(name)}" for name in names)


def _exchanged(weights: LoadedWeights, links: Links) -> tuple[str, str] | None:
    """Return two layers of one kind that the chain has against the file's order, though their sizes allow that."""
    keys = list(weights.file.arrays)
    layers = [link for link in links if link.keys]
    rivals = [order for order in guessing.orders(weights.parts, keys) if _names(order) == _names(layers)]
    for first, second in combinations(layers, 2):
        if type(first) is not type(second) or not _comes_before(second, first, keys):
            continue
        if isinstance(first, Recurrent) and weights.options.get("modules"):  # the user has given their order
            continue
        for order in rivals:
            names = [link.name for link in order]
            if names.index(second.name) < names.index(first.name):
                return first.name, second.name
    return None


def _names(links: Links | list[ChainLink]) -> set[str]:
    return {link.name for link in links}


def _comes_before(first: ChainLink, second: ChainLink, keys: list[str]) -> bool:
    """Return whether the file has the first layer before the second.

    By their numbers where the names differ in nothing else, and else by the file's order, unless it is sorted.
    """
    if (by_number := is_numbered_before(first.name, second.name)) is not None:
        return by_number
    return not is_sorted(keys) and keys.index(first.keys[0]) < keys.index(second.keys[0])
