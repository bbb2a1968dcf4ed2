"""The convention that a file shows by itself: by its format, its metadata or its names."""

from collections.abc import Mapping
from typing import Any

from conformance.errors import InputError
from conformance.frameworks.finding.discovery import FoundCell
from conformance.frameworks.finding.keys import is_positional
from conformance.frameworks.finding.leftovers import without_second_names
from conformance.frameworks.finding.locating import fitting_frameworks
from conformance.frameworks.presets import FRAMEWORKS
from conformance.frameworks.schema import Framework
from conformance.reference.layer import Array
from conformance.wording import listed


def detected(arrays: Mapping[str, Array], metadata: Mapping[str, Any], option: str) -> Framework:
    """Return the framework that these arrays are stored by.

    `option` is the one by which the user can say it, where the file does not.
    """
    if "convention" in metadata:
        return FRAMEWORKS[metadata["convention"]]
    if version := str(metadata.get("keras_version", "")):
        return FRAMEWORKS[_keras_preset(version)]
    fitting = {} if is_positional(arrays) else fitting_frameworks(arrays)
    if "paddle" in fitting and len(without_second_names(fitting["paddle"], arrays)) < len(fitting["paddle"]):
        return FRAMEWORKS["paddle"]
    names = [name for name in fitting if FRAMEWORKS[name].has_telling_names]
    # Versions of one framework differ in their defaults, which are reported. Others have to mean the same.
    meanings = {FRAMEWORKS[name].family or _meaning(fitting[name]) for name in names}
    if len(meanings) == 1:
        return FRAMEWORKS[names[0]]
    if fitting:
        raise InputError(f"the names and shapes could be those of {listed(list(fitting))}; say which with {option}")
    raise InputError(
        f"the names of the arrays ({listed(list(arrays), 4) or 'there is one'}) do not show which framework they "
        f"are from; say it with {option} NAME (`conformance conventions` lists the names)"
    )


def _keras_preset(version: str) -> str:
    if not version.startswith(("1", "2")):
        return "keras"
    if version.startswith(("2.0.", "2.1.", "2.2.")) and not version.endswith("-tf"):
        return "keras2.2"
    return "keras2"


def _meaning(found: list[FoundCell]) -> object:
    forms = [cell.fits[0].form for cell in found]
    return tuple((form.gates, form.reset_after, form.update_replaces, form.forget_constant) for form in forms)
