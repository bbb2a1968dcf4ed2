"""The golden store: one .npz for each case, and a manifest that vouches for them."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec

from conformance.errors import InputError
from conformance.files.records import DamagedFileError, read_json
from conformance.suite.cases.base import Case, Golden
from conformance.suite.catalogue.locations import MANIFEST, Locations
from conformance.suite.goldens import archives, staging
from conformance.suite.goldens.samples import Sample

FORMAT = 1
_LONGEST_NAME = 200
_DEFECTS_SHOWN = 5


class ManifestEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    sha256: str
    definition: str  # the case's digest
    cross_check: str
    model: str = ""  # of a project
    files: dict[str, str] = {}  # the hashes of those that it was made from


class _Manifest(msgspec.Struct):
    format: int
    cases: dict[str, ManifestEntry]


def file_name(case_id: str) -> str:
    name = quote(case_id, safe="+,")
    if len(name) > _LONGEST_NAME or name.startswith("."):
        name = f"{name.lstrip('.')[: _LONGEST_NAME - 17]}-{checksum(case_id.encode())[:16]}"
    return f"{name}.npz"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_stored(path: Path) -> Golden | Sample:
    try:
        path = staging.current(path)
        if path.stat().st_size > archives.MOST_BYTES:
            raise ValueError("it is larger than 1 GiB, which is the limit")
        return archives.decode(path.read_bytes())
    except archives.DAMAGE as error:
        raise InputError(f"cannot read the golden {path}: {error}. Store it again with regenerate-golden") from error


def read_manifest(folder: Path) -> dict[str, ManifestEntry]:
    """Return the entries by case, or none if there is no manifest."""
    if not os.path.lexists(folder / MANIFEST):
        return {}
    return read_json(folder / MANIFEST, _Manifest, ("format", FORMAT), "is damaged").cases


def encode_manifest(entries: Mapping[str, ManifestEntry]) -> bytes:
    """Return the manifest with one line for each case, so that changes merge."""
    lines = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps(msgspec.to_builtins(entries[name]))}" for name in sorted(entries)
    )
    return f'{{"format": {FORMAT}, "cases": {{\n{lines}\n}}}}\n'.encode()


def defect(case: Case, entry: ManifestEntry | None, folder: Path) -> str | None:
    """Return why the stored golden cannot be trusted, if it cannot."""
    if entry is None:
        return "missing"
    if change := changed_file(entry.files, case.files):
        return f"stale: {change}"
    if entry.definition != case.digest:
        return "stale: the case's definition has changed"
    try:
        with staging.current(folder / file_name(case.id)).open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return "missing"
    except OSError as error:
        return f"unreadable: {error.strerror}"
    return None if found == entry.sha256 else "edited: its checksum is not the manifest's"


def changed_file(stored: Mapping[str, str], present: Mapping[str, str]) -> str | None:
    """Return the first difference between two sets of files, in words."""
    changes = [f"{name} changed" for name in present if stored.get(name, present[name]) != present[name]]
    changes += [f"{name} is new" for name in present if name not in stored]
    changes += [f"{name} is no longer used" for name in stored if name not in present]
    return changes[0] if changes else None


def _entries(locations: Locations) -> dict[str, ManifestEntry]:
    try:
        return read_manifest(locations.golden)
    except DamagedFileError as error:
        raise InputError(f"{error}. Mend it with: {locations.mending_command()}") from error


def verify(cases: Sequence[Case], locations: Locations) -> None:
    entries, lines = _entries(locations), []
    for case in cases:
        if found := defect(case, entries.get(case.id), locations.golden):
            lines.append(f"the golden for {case.id} is {found}")
    if len(lines) > _DEFECTS_SHOWN:
        lines[_DEFECTS_SHOWN:] = [f"and {len(lines) - _DEFECTS_SHOWN} more cannot be used"]
    if lines:
        listed = "\n  ".join([f"in {locations.golden},", *lines])
        raise InputError(f"{listed}\nMend it with: {locations.mending_command()}")


def unusable_models(cases: Sequence[Case], locations: Locations) -> dict[str, str]:
    """Return, for each model of a project that has a missing file or no good golden, what is wrong and what to do."""
    entries, unusable = _entries(locations), {}
    for case in cases:
        model = case.traits.model
        if model in unusable:
            continue
        try:
            found = case.digest and defect(case, entries.get(case.id), locations.golden)
        except InputError as error:
            unusable[model] = f"{error}."
            continue
        if found:
            kind, _, reason = found.partition(": ")
            what = f"{kind} golden: {reason}" if reason else f"{kind} golden"
            unusable[model] = f"{what}. Store a new one with: {locations.mending_command(model)}"
    return unusable
