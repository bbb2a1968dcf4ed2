"""Every recurrent cell among some arrays, by whichever way finds them, with nothing of theirs left over."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from conformance.errors import InputError
from conformance.frameworks.finding import discovery, spelling
from conformance.frameworks.finding.discovery import FoundCell
from conformance.frameworks.finding.flat_buffer import KnownSizes, split_buffer
from conformance.frameworks.finding.keys import is_optimiser_state, is_positional
from conformance.frameworks.finding.leftovers import strays, without_second_names
from conformance.frameworks.finding.plain_layers import plain_layers
from conformance.frameworks.presets import FRAMEWORKS
from conformance.frameworks.schema import Framework
from conformance.reference.layer import Array, Cell
from conformance.wording import listed

_STATE_NAMES = ("h0", "c0", "init", "hidden0", "cell0", "state0")


def find_cells(
    framework: Framework, arrays: Mapping[str, Array], cell: Cell | None, known: KnownSizes, told: Sequence[str] = ()
) -> list[FoundCell]:
    """Return the recurrent cells among these arrays.

    `told` has the keys of each cell, as --keys gives them.
    """
    arrays = {key: array for key, array in arrays.items() if not is_optimiser_state(key)} or arrays
    if framework.naming == "flat":
        return split_buffer(framework, arrays, cell, known)
    if told:
        return [spelling.find_as_told(framework, arrays, cell, pairs, f"l{at}") for at, pairs in enumerate(told)]
    if is_positional(arrays):
        found = discovery.find_by_position(framework, arrays, cell)
    else:
        found = _by_any_name(framework, arrays, cell)
    if not found:
        advice = _other_convention(framework, arrays) or "\nIf the names are your own, pair them with --keys."
        raise InputError(discovery.mismatch(framework, framework.forms_of(cell), arrays) + advice)
    _refuse_strays(framework, found, arrays)
    chosen = [match for match in found if cell in (None, match.cell)]
    if not chosen:
        kinds = " and ".join(sorted({match.cell for match in found})).upper()
        raise InputError(f"expected the weights of a {str(cell).upper()}, but their shapes are those of a {kinds}")
    return chosen


def fitting_frameworks(arrays: Mapping[str, Array]) -> dict[str, list[FoundCell]]:
    """The presets whose own names account for most of the arrays, best known first."""
    arrays = {key: array for key, array in arrays.items() if not is_optimiser_state(key)}
    readings = {}
    for framework in FRAMEWORKS.values():
        with suppress(InputError):
            if framework.naming != "flat" and (found := discovery.find_by_name(framework, arrays, None)):
                _refuse_strays(framework, found, arrays, advise=False)
                readings[framework.name] = found
    # A gated cell is far less likely than an RNN to fit by chance, as any two dense layers may.
    merits = {
        name: (any(match.cell != "rnn" for match in found), len(_used(found))) for name, found in readings.items()
    }
    return {name: found for name, found in readings.items() if merits[name] == max(merits.values())}


def _by_any_name(framework: Framework, arrays: Mapping[str, Array], cell: Cell | None) -> list[FoundCell]:
    found = discovery.find_by_name(framework, arrays, cell)
    if framework.also_reads:
        found += discovery.find_by_name(FRAMEWORKS[framework.also_reads], arrays, cell)
    if found:
        others = spelling.find_by_spelling(framework, _unused(arrays, found), None)
        return without_second_names(found, arrays) + [other for other in others if other.cell != "rnn"]
    for name in fitting_frameworks(arrays):
        if FRAMEWORKS[name].has_telling_names:  # spelling would read them in the wrong gate order
            return []
    return spelling.find_by_spelling(framework, arrays, cell) or spelling.find_by_shape(framework, arrays, cell)


def _refuse_strays(
    framework: Framework, found: list[FoundCell], arrays: Mapping[str, Array], advise: bool = True
) -> None:
    leftovers = _unused(arrays, found)
    for layer in plain_layers(framework, leftovers):
        for key in layer.keys:
            del leftovers[key]
    leftovers = {key: array for key, array in leftovers.items() if not any(name in key for name in _STATE_NAMES)}
    for match in found:
        if stray := strays(match, leftovers, list(arrays)):
            shapes = listed([f"{key} {list(arrays[key].shape)}" for key in stray])
            other = _other_convention(framework, arrays) if advise else ""
            raise InputError(
                f"{framework.title} has no place for {shapes}, beside the {match.cell.upper()} of "
                f"{listed(match.fits[0].keys)}, and without it the layer would be another. It expects\n  "
                + discovery.layout_in_words(framework, match.fits[0].form)
                + (other or "\nChoose another convention, or say with --keys which arrays make the layer.")
            )


def _used(found: list[FoundCell]) -> set[str]:
    return {key for match in found for key in (*match.fits[0].keys, *match.second_names)}


def _unused(arrays: Mapping[str, Array], found: list[FoundCell]) -> dict[str, Array]:
    used = _used(found)
    return {key: array for key, array in arrays.items() if key not in used}


def _other_convention(framework: Framework, arrays: Mapping[str, Array]) -> str:
    for name in fitting_frameworks(arrays):
        if name != framework.name:
            return f"\nThese names and shapes fit the {name} convention."
    return ""
