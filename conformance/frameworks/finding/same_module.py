"""Pairing the layers of two models by their names, whatever wraps them and however they are spelled or numbered."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise

from conformance.frameworks.finding.keys import natural, words

_Stem = tuple[str, ...]  # a name's words, without its numbers


def same_modules(ours: Mapping[str, Hashable], theirs: Mapping[str, Hashable]) -> dict[str, str]:
    """Return, for each of our layers that names and sizes settle, the name of the same layer among theirs.

    Both map a layer's name to its sizes, which have to be equal in a pair. Words decide first, so "encoder.l0" is
    "model.encoder.l0" or "/encoder/GRU". Names that differ only in their numbers go in the order of those. A layer with
    no namesake is paired only if its sizes leave one place. The order in which layers are listed never counts.
    """
    pairs: dict[str, str] = {}
    our_rest, their_rest = dict(ours), dict(theirs)
    for our_names, their_names in _namesakes(ours, theirs):
        found = _by_sizes({name: ours[name] for name in our_names}, {name: theirs[name] for name in their_names})
        pairs |= found
        # Namesakes that are left on both sides differ in their sizes, and may not stand in for other layers.
        is_conflict = len(found) < min(len(our_names), len(their_names))
        for name in our_names if is_conflict else found:
            del our_rest[name]
        for name in their_names if is_conflict else found.values():
            del their_rest[name]
    return pairs | _by_sizes(our_rest, their_rest)


def _by_sizes(ours: Mapping[str, Hashable], theirs: Mapping[str, Hashable]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for sizes in dict.fromkeys(ours.values()):
        our_names, their_names = ([name for name in side if side[name] == sizes] for side in (ours, theirs))
        for our_series, their_series in _namesakes(our_names, their_names):
            pairs |= _by_numbers(our_series, their_series)
            our_names = [name for name in our_names if name not in our_series]
            their_names = [name for name in their_names if name not in their_series]
        if len(_series(our_names)) == len(_series(their_names)) == 1 and len(our_names) == len(their_names):
            pairs |= _by_numbers(our_names, their_names)
    return pairs


def _by_numbers(ours: list[str], theirs: list[str]) -> dict[str, str]:
    """Pair two series of names by their numbers.

    Keras numbers its layers afresh in each model, so equally many go in order. Otherwise numbers have to agree.
    """
    if len(ours) == len(theirs):
        return dict(zip(sorted(ours, key=natural), sorted(theirs, key=natural), strict=True))
    pairs = {name: other for name in ours for other in theirs if _numbers(name) == _numbers(other)}
    return pairs if len(set(pairs.values())) == len(pairs) == min(len(ours), len(theirs)) else {}


def _namesakes(ours: Iterable[str], theirs: Iterable[str]) -> list[tuple[list[str], list[str]]]:
    """Return the pairs of series whose words single each other out. Each that is found may let others be."""
    our_series, their_series = _series(ours), _series(theirs)
    pairs = []
    while found := _sole_matches(list(our_series), list(their_series)):
        pairs += [(our_series.pop(first), their_series.pop(second)) for first, second in found]
    return pairs


def _sole_matches(ours: list[_Stem], theirs: list[_Stem]) -> list[tuple[_Stem, _Stem]]:
    our_words, their_words = _telling_words(ours), _telling_words(theirs)
    marks = {stem: {*stem, *pairwise(stem)} for stem in (*ours, *theirs)}  # neighbours tell a_to_b from b_to_a

    def is_match(first: _Stem, second: _Stem) -> bool:
        shared = marks[first] & marks[second]
        if not shared or not (our_words[first] <= set(second) or their_words[second] <= set(first)):
            return False
        return all(sum(shared <= marks[stem] for stem in side) == 1 for side in (ours, theirs))

    matches = [(first, second) for first in ours for second in theirs if is_match(first, second)]
    return [pair for pair in matches if sum(pair[0] == other[0] or pair[1] == other[1] for other in matches) == 1]


def _telling_words(stems: list[_Stem]) -> dict[_Stem, set[str]]:
    """Return each stem's words, without those of a wrapper around all of them."""
    wrapper = set.intersection(*map(set, stems)) if len(stems) > 1 else set()
    return {stem: set(stem) - wrapper for stem in stems}


def _series(names: Iterable[str]) -> dict[_Stem, list[str]]:
    """Group the names that differ only in their numbers, such as rnn.l0 and rnn.l1."""
    series = defaultdict(list)
    for name in names:
        series[tuple(word for word in words(name) if not word.isdigit() and word != "l")].append(name)
    return dict(series)


def _numbers(name: str) -> list[int]:
    return [int(word) for word in words(name) if word.isdigit()]
