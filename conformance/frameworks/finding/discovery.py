"""Finding the recurrent layers among a model's arrays: by name, or by shape where they only have positions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from conformance.errors import InputError
from conformance.frameworks.finding.keys import natural, slashed
from conformance.frameworks.schema import ArraySlot, CellForm, Framework
from conformance.frameworks.slots import CellSizes, fitted_sizes, shape_in_words
from conformance.reference.layer import Array, Cell
from conformance.wording import listed

_LAYER_SUFFIX = re.compile(r"(?:_l(\d+))?(_reverse)?$")
_LAYER_PREFIX = re.compile(r"(?:[/_]([lr])(\d+))?[/_](?=[ih]2[hr]_[a-z]+$)")
_DIRECTION = re.compile(r"(?:(.*)/)?(?:(forward|fwd?|cell_fw|l_cell)|backward|bwd?|cell_bw|r_cell)(?:_[^/]*)?(?:/.*)?")
_CELL_PART = re.compile(r"/cell$|(?<=\d)/(?:[a-z_]*cell|lstm|vanilla_rnn)$")
_MOST_SHOWN = 12


class FormFit(NamedTuple):
    form: CellForm
    arrays: list[dict[ArraySlot, Array]]  # one for each entry of a direction axis, or just one
    sizes: CellSizes
    keys: list[str]
    slots: Mapping[ArraySlot, str]  # the key of each; empty for a part of a flat buffer


@dataclass
class FoundCell:
    """One cell's arrays."""

    path: str  # what the keys have in common, with "/" between the parts
    name: str  # of its layer; both directions have the same
    module: str  # layers with different modules are not known to feed each other
    backward: bool | None  # None where the names do not say
    fits: list[FormFit]  # the forms that it could be, the default first
    number: int | None = None  # in its stack, where the names give one
    is_guessed: bool = False  # the names are not the framework's
    second_names: dict[str, str] = field(default_factory=dict)  # further keys, each with the one that it repeats

    @property
    def cell(self) -> Cell:
        return self.fits[0].form.cell


class _Place(NamedTuple):
    path: str
    number: int | None
    reverse: bool


def find_by_name(framework: Framework, arrays: Mapping[str, Array], cell: Cell | None) -> list[FoundCell]:
    groups = _groups(framework, arrays)
    for scoped in (True, False):  # a name such as lstm_cell settles it; without any, shapes have to
        found = []
        for place, keys in groups.items():
            allowed = _forms_at(framework, place, keys, scoped)
            forms = [form for form in allowed if _is_anchored(framework, form, keys, arrays)]
            if not forms:
                continue
            fits = list(filter(None, (fit_to(framework, form, _filled(form, keys), arrays) for form in forms)))
            if not fits:
                wanted = [form for form in forms if form.cell == cell] or forms
                raise InputError(mismatch(framework, wanted, {key: arrays[key] for key in keys.values()}))
            found.append(_named(framework, place, best_fits(fits, cell, place.path)))
        if found:
            return found
    return []


def find_by_position(framework: Framework, arrays: Mapping[str, Array], cell: Cell | None) -> list[FoundCell]:
    """A list such as get_weights(): each cell's arrays in the framework's order, among those of other layers."""
    keys = sorted(arrays, key=natural)
    # Each reading takes another number of the optional arrays; the one that accounts for most wins.
    readings = [_scan(framework, arrays, keys, cell, biased) for biased in (True, False)]
    found = max(readings, key=lambda reading: sum(len(match.fits[0].keys) for match in reading))
    cells = sorted({match.cell for match in found})
    if len(cells) > 1 and "rnn" in cells:
        raise InputError(
            f"by their shapes the unnamed arrays hold layers of kinds {' and '.join(cells)}, but other layers can look "
            "like an rnn; choose with --cell, or save the arrays with their names"
        )
    return found


def mismatch(framework: Framework, forms: list[CellForm], arrays: Mapping[str, Array]) -> str:
    """Say what was expected and what was found."""
    expected = dict.fromkeys(
        f"  {form.cell.upper()}: {layout_in_words(framework, form)}" for form in forms if form.slots
    )
    found = listed([f"{key or 'one array'} {list(array.shape)}" for key, array in arrays.items()], _MOST_SHOWN)
    heading = f"the arrays are not laid out as {framework.title} has them. With I inputs and H hidden units, expected"
    return "\n".join([heading, *expected, f"found\n  {found}"])


def layout_in_words(framework: Framework, form: CellForm) -> str:
    def name(slot: ArraySlot) -> str:
        return slot.names.split("|")[-1] if framework.naming == "keras" else slot.name

    pattern = {"suffixes": "{}_l0", "prefixes": "l0_{}"}.get(framework.naming, "{}")
    words = {slot: f"{pattern.format(name(slot))} {shape_in_words(framework, form, slot)}" for slot in form.slots}
    return ", ".join(text + ("" if slot.required or slot.is_bias else " (optional)") for slot, text in words.items())


def _groups(framework: Framework, arrays: Mapping[str, Array]) -> dict[_Place, dict[str, str]]:
    """Group the keys by what comes before and after a slot's name, and then by that name."""
    spellings = {slashed(name) for form in framework.forms for slot in form.slots for name in slot.names.split("|")}
    longest_first = sorted(spellings, key=len, reverse=True)
    groups: dict[_Place, dict[str, str]] = {}
    for key in arrays:
        place = _without_number(framework, "/" + slashed(key))
        spelling = next((name for name in longest_first if place.path.endswith("/" + name)), None)
        if spelling:
            group = groups.setdefault(place._replace(path=place.path.removesuffix(spelling).strip("/")), {})
            if spelling in group:
                raise InputError(f"{group[spelling]} and {key} name the same array")
            group[spelling] = key
    return groups


def _without_number(framework: Framework, path: str) -> _Place:
    if framework.naming == "suffixes" and (suffix := _LAYER_SUFFIX.search(path)):
        return _Place(path[: suffix.start()], int(suffix[1]) if suffix[1] else None, bool(suffix[2]))
    if framework.naming == "prefixes" and (prefix := _LAYER_PREFIX.search(path)):
        plain = f"{path[: prefix.start()]}/{path[prefix.end() :]}"
        return _Place(plain, int(prefix[2]) if prefix[2] else None, prefix[1] == "r")
    return _Place(path, None, False)


def _forms_at(framework: Framework, place: _Place, keys: Mapping[str, str], scoped: bool) -> list[CellForm]:
    """The forms that the names allow, the likeliest first."""
    last_part = place.path.rpartition("/")[2]
    is_lone = place.number is None and "unfused" not in place.path
    forms = [form for form in framework.forms if is_lone or not form.is_cell_only]
    forms.sort(key=lambda form: not form.is_cell_only)
    if not scoped or "recurrent_kernel" in keys:  # no other kind of layer has that name
        return forms
    return sorted((form for form in forms if form.scope in last_part), key=lambda form: -len(form.scope))


def _filled(form: CellForm, keys: Mapping[str, str]) -> dict[ArraySlot, str]:
    spellings = [(slot, slashed(name)) for slot in form.slots for name in reversed(slot.names.split("|"))]
    return {slot: keys[name] for slot, name in spellings if name in keys}


def _is_anchored(framework: Framework, form: CellForm, keys: Mapping[str, str], arrays: Mapping[str, Array]) -> bool:
    """Whether the group is meant to be a recurrent cell, so that a bad shape is an error and not another layer."""
    filled = _filled(form, keys)
    if framework.naming in ("suffixes", "prefixes"):
        return bool(filled)
    ranks = (2, 3) if framework.naming == "axis" else (2,)
    return any(slot.tensor in ("R", "WR") and arrays[key].ndim in ranks for slot, key in filled.items())


def fit_to(
    framework: Framework, form: CellForm, keys: Mapping[ArraySlot, str], arrays: Mapping[str, Array]
) -> FormFit | None:
    directions = [{slot: arrays[key] for slot, key in keys.items()}]
    if framework.naming == "axis" and any(array.ndim == 3 for array in directions[0].values()):
        counts = {array.shape[:1] for array in directions[0].values()}
        if counts not in ({(1,)}, {(2,)}):
            return None
        directions = [{slot: array[d] for slot, array in directions[0].items()} for d in range(counts.pop()[0])]
    sizes = fitted_sizes(framework, form, directions[0]) if form.slots else None
    return sizes and FormFit(form, directions, sizes, list(keys.values()), keys)


def best_fits(fits: list[FormFit], cell: Cell | None, where: str) -> list[FormFit]:
    most = max(len(fit.keys) for fit in fits)
    fits = [fit for fit in fits if len(fit.keys) == most]
    fits = [fit for fit in fits if fit.form.cell == cell] or fits
    cells = sorted({fit.form.cell for fit in fits})
    if len(cells) > 1:
        raise InputError(f"the shapes of {where or 'the arrays'} fit {' and '.join(cells)}; choose with --cell")
    return fits


def _named(framework: Framework, place: _Place, fits: list[FormFit]) -> FoundCell:
    path = place.path
    if place.number is not None:
        module = path.replace("/", ".")
        return FoundCell(path, f"{module}.l{place.number}".lstrip("."), module, place.reverse, fits, place.number)
    marked = _DIRECTION.fullmatch(path)
    if framework.naming == "suffixes" and not (marked and "cell_" in path):
        return FoundCell(path, path.replace("/", "."), path.replace("/", "."), None, fits)
    if marked:
        name, backward = marked[1] or "", not marked[2]
    else:
        name, backward = _CELL_PART.sub("", path), None
    return FoundCell(path, name, re.sub(r"_?\d.*", "", name), backward, fits)


def _scan(
    framework: Framework, arrays: Mapping[str, Array], keys: list[str], cell: Cell | None, biased: bool
) -> list[FoundCell]:
    found: list[FoundCell] = []
    start = 0
    while start < len(keys):
        fits = []
        for form in framework.forms_of(cell):
            slots = [slot for slot in form.slots if slot.required or (biased and slot.is_bias)]
            for taken in (slots, [*slots, *(slot for slot in form.slots if not slot.required and not slot.is_bias)]):
                run = dict(zip(taken, keys[start : start + len(taken)], strict=False))
                if len(run) == len(taken) and (fit := fit_to(framework, form, run, arrays)):
                    fits.append(fit)
        if fits:
            fits = best_fits(fits, cell, f"{keys[start]} and the arrays after it")
            adjoins = found and found[-1].fits[0].keys[-1] == keys[start - 1]  # no other layer's arrays in between
            found.append(FoundCell(keys[start], keys[start], found[-1].module if adjoins else keys[start], None, fits))
        start += len(fits[0].keys) if fits else 1
    return found
