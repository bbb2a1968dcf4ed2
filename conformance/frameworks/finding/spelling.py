"""Cells under names that no framework uses, such as enc_w_ih or U_z, paired by their shapes and their spelling."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from conformance.errors import InputError
from conformance.frameworks.finding.discovery import FormFit, FoundCell, best_fits, fit_to, mismatch
from conformance.frameworks.finding.keys import slashed, words
from conformance.frameworks.schema import ArraySlot, CellForm, Framework
from conformance.reference.layer import Array, Cell
from conformance.wording import listed

_KIND = r"w|b|weights?|bias(?:es)?|kernel|matrix|linear|fc"
_INPUT_SIDE = r"ih|xh|i2h|x2h|i|x|in|inp|input"
_RECURRENT_SIDE = r"hhn?|hn|h2h|h|n|u|r|rec|recur|recurrent|hid|hidden|state"
_ROLE = re.compile(rf"(?:{_KIND})?(?:(?P<input>{_INPUT_SIDE})|(?P<recurrent>{_RECURRENT_SIDE}))?(?:{_KIND})?")
_ONE_GATE = re.compile(r"(?i)(?P<stem>.*[_/])?(?P<tensor>[wurb])_?(?P<side>[ixh])??_?(?P<gate>[zurnhifgco])")
_GATE_LETTERS = {"gru": {"u": "z", "h": "n", "c": "n", "g": "n"}, "lstm": {"c": "g"}}
_FORWARD, _BACKWARD = {"forward", "fw", "fwd"}, {"backward", "bw", "bwd", "reverse", "rev"}
_MOST_ARRAYS = 5  # of one cell: two matrices, two biases, and peepholes or a projection


class _Spelling(NamedTuple):
    stem: str  # the words that do not tell an array's role
    side: str  # "input", "recurrent", or empty where the name does not say


def spelled(key: str) -> _Spelling:
    stem, sides = [], []
    for word in words(key):
        role = _ROLE.fullmatch(word)
        if role is None:
            stem.append(word)
        elif role.lastgroup:
            sides.append(role.lastgroup)
    return _Spelling("_".join(stem), sides[0] if sides else "")  # as in input_hidden_weights


def find_by_spelling(framework: Framework, arrays: Mapping[str, Array], cell: Cell | None) -> list[FoundCell]:
    found = list(_one_array_a_gate(framework, arrays, cell))
    taken = {key for match in found for key in match.fits[0].keys}
    groups = defaultdict(list)
    for key, array in arrays.items():
        if array.size > 1 and key not in taken:
            groups[spelled(key).stem].append(key)
    for stem, keys in groups.items():
        if fits := _assigned(framework, keys, arrays, cell):
            found.append(_found(stem, fits))
    return found


def find_by_shape(framework: Framework, arrays: Mapping[str, Array], cell: Cell | None) -> list[FoundCell]:
    """Find one gated cell whose arrays have nothing in common but the length of an axis."""
    found = []
    for length in {size for array in arrays.values() if array.ndim == 2 for size in array.shape}:
        keys = [key for key, array in arrays.items() if length in array.shape]
        fits = [fit for fit in _assigned(framework, keys, arrays, cell) if fit.form.cell != "rnn" or cell]
        if fits and length != fits[0].sizes.input:
            found.append(_found("", fits))
    return found if len(found) == 1 else []


def find_as_told(
    framework: Framework, arrays: Mapping[str, Array], cell: Cell | None, told: str, name: str
) -> FoundCell:
    """Return the cell whose keys the user has given, as in "W=a,R=b,Wb=c"."""
    keys = {}
    for pair in told.split(","):
        role, _, key = (part.strip() for part in pair.partition("="))
        if key not in arrays:
            raise InputError(
                f"--keys takes ROLE=KEY pairs, and {pair!r} names no array; the keys are {listed(list(arrays), 12)}"
            )
        if role in keys:
            raise InputError(f"--keys gives {role} twice; repeat the option for each cell")
        keys[role] = key
    forms = [form for form in framework.forms_of(cell) if form.slots]
    fits = []
    for form in forms:
        filled = {slot: keys[role] for slot in form.slots for role in keys if role == _role(form, slot)}
        if len(filled) == len(keys) and (fit := fit_to(framework, form, filled, arrays)):
            fits.append(fit)
    if not fits:
        roles = dict.fromkeys(_role(form, slot) for form in forms for slot in form.slots)
        problem = mismatch(framework, forms, {key: arrays[key] for key in keys.values()})
        raise InputError(f"{problem}\nThe roles for --keys are {', '.join(roles)}.")
    return FoundCell(name, name, "", None, best_fits(fits, cell, told))


def pairing(fit: FormFit) -> str:
    """Return which key holds which tensor, as --keys takes it."""
    return ",".join(f"{_role(fit.form, slot)}={key}" for slot, key in fit.slots.items())


def _role(form: CellForm, slot: ArraySlot) -> str:
    alone = sum(other.tensor == slot.tensor for other in form.slots) == 1
    return slot.tensor if alone else slot.holds


def _assigned(framework: Framework, keys: list[str], arrays: Mapping[str, Array], cell: Cell | None) -> list[FormFit]:
    """Return, for each form that takes all of these arrays, the one way in which it does."""
    if sum(arrays[key].ndim > 1 for key in keys) < 2 or len(keys) > _MOST_ARRAYS:
        return []
    fits = []
    for form in framework.forms_of(cell):
        if form.holds("WR") or sum(slot.required for slot in form.slots) != 2:
            continue
        ways = list(filter(None, (fit_to(framework, form, filled, arrays) for filled in _fillings(form, keys))))
        if len({_meaning(fit) for fit in ways}) > 1:
            options = " or ".join(f"--keys {shlex.quote(pairing(fit))}" for fit in ways[:2])
            raise InputError(f"the names and shapes of {listed(keys)} can be paired in several ways; say {options}")
        fits += ways[:1]
    return best_fits(fits, cell, listed(keys)) if fits else []


def _fillings(form: CellForm, keys: list[str]) -> Iterator[dict[ArraySlot, str]]:
    sides = [spelled(key).side for key in keys]
    for slots in permutations(form.slots, len(keys)):
        if all(side in ("", _side(slot)) for side, slot in zip(sides, slots, strict=True)):
            filled = dict(zip(slots, keys, strict=True))
            yield {slot: filled[slot] for slot in form.slots if slot in filled}


def _side(slot: ArraySlot) -> str:
    return "recurrent" if slot.tensor in ("R", "Rb") else "input"


def _meaning(fit: FormFit) -> frozenset[tuple[ArraySlot, str]]:
    """Return what an assignment of keys computes, so that equal ones count once.

    Which bias is which matters only to a GRU that resets after the recurrent product.
    """
    return frozenset((slot, key) for slot, key in fit.slots.items() if fit.form.reset_after or not slot.is_bias)


def _one_array_a_gate(framework: Framework, arrays: Mapping[str, Array], cell: Cell | None) -> Iterator[FoundCell]:
    groups: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for key in arrays:
        if name := _ONE_GATE.fullmatch(slashed(key)):
            recurrent = name["tensor"].lower() in "ur" or name["side"] == "h"
            tensor = ("R" if recurrent else "W") + ("b" if name["tensor"].lower() == "b" else "")
            groups[(name["stem"] or "").strip("_/")][tensor, name["gate"].lower()] = key
    for stem, keys in groups.items():
        fits = []
        for form in framework.forms_of(cell):
            letters = _GATE_LETTERS.get(form.cell, {})
            filled = {
                ArraySlot(key, f"{tensor}:{letters.get(gate, gate)}"): key for (tensor, gate), key in keys.items()
            }
            spelled_form = replace(form, slots=tuple(filled))
            needed = {(tensor, gate) for tensor in "WR" for gate in form.gates}
            is_whole = needed <= set(spelled_form.parts) and {gate for _, gate in spelled_form.parts} == set(form.gates)
            if form.cell != "rnn" and is_whole and (fit := fit_to(framework, spelled_form, filled, arrays)):
                fits.append(fit)
        if fits:
            yield _found("_".join(words(stem)), best_fits(fits, cell, stem))


def _found(stem: str, fits: list[FormFit]) -> FoundCell:
    parts = stem.split("_")
    backward = None
    if (_FORWARD | _BACKWARD) & set(parts):
        backward = bool(_BACKWARD & set(parts))
    name = "_".join(part for part in parts if part not in _FORWARD | _BACKWARD)
    return FoundCell(stem, name, re.sub(r"_?\d.*", "", name), backward, fits, is_guessed=True)
