"""What the names of a model's arrays say, whatever the framework."""

import re
from collections.abc import Iterable

from conformance.wording import counted

_POSITION = re.compile(r"(?:arr_|param_)?\d+")
_OPTIMISER = re.compile(r"(?i)(?:^|/)(?:\w*optimi[sz]er\w*|optim|opt|opt_state|adam\w*|rmsprop\w*|momentum\w*)(?:/|$)")
_WORD = re.compile(r"[A-Za-z]+2[A-Za-z]+|[A-Z]{2,}(?=[A-Z][a-z])|[A-Z]?[a-z]+|[A-Z]+|\d+")


def is_positional(keys: Iterable[str]) -> bool:
    return all(map(_POSITION.fullmatch, keys))


def natural(name: str) -> str:
    """A sort key that puts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def is_numbered_before(first: str, second: str) -> bool | None:
    """Return which comes first of two names that differ only in their numbers, and None for other names."""
    if re.sub(r"_?\d+", "", first) != re.sub(r"_?\d+", "", second):
        return None
    return natural(first) < natural(second)


def slashed(key: str) -> str:
    """Return a key with "/" between its parts, whichever mark it had. Keras 2 on Windows used backslashes."""
    return re.sub(r"(?::\d+|/+value)$", "", re.sub(r"[./\\]+", "/", key)).strip("/")


def parent(key: str) -> str:
    """The layer that an array belongs to. Keras and RTNeural number a layer's arrays inside a further part."""
    return re.sub(r"(?:^|/)(?:(?:vars|weights)/\d+|[^/]*)$", "", slashed(key), count=1)


def words(key: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(slashed(key))]


def is_optimiser_state(key: str) -> bool:
    return bool(_OPTIMISER.search(slashed(key)))


def without_optimiser_state(keys: Iterable[str]) -> list[str]:
    """Return keys to show to the user, with one entry for all of an optimiser's state."""
    keys = list(keys)
    kept = [key for key in keys if not is_optimiser_state(key)]
    if len(kept) < len(keys):
        kept.append(f"the optimiser's state ({counted(len(keys) - len(kept), 'array')})")
    return kept


def is_sorted(keys: Iterable[str]) -> bool:
    """Return whether the keys are in alphabetical order.

    Files that sort their keys, as safetensors and HDF5 do, lose the model's order.
    """
    names = list(keys)
    return names in (sorted(names), sorted(names, key=lambda name: name.split("/")))


def chosen_by(module: str, keys: Iterable[str]) -> list[str]:
    """The keys that have `module` as whole parts or, if none has, anywhere in them."""
    wanted, paths = slashed(module), {key: f"/{slashed(key)}/" for key in keys}
    whole = [key for key, path in paths.items() if f"/{wanted}/" in path]
    return whole or [key for key, path in paths.items() if wanted in path]
