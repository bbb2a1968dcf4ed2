"""A case's golden as a run needs it: with its later calls, and for a large case with all of its numbers."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from conformance.errors import InputError
from conformance.files.atomic import write_bytes
from conformance.files.cache import cache_folder
from conformance.reference.layer import Tensors
from conformance.suite.cases.base import Case, Golden
from conformance.suite.cases.optional import PartlyStored
from conformance.suite.goldens import archives
from conformance.suite.goldens.golden_store import checksum, read_stored
from conformance.suite.goldens.making import unmeasured_golden
from conformance.suite.goldens.samples import Sample, distinct


def golden_of(case: Case, source: Golden | Path | None, later_calls: bool = True) -> Golden:
    """Return the golden that is given, the one in a file, or with None one computed now. Leave its arrays unchanged."""
    if isinstance(source, Golden):
        return source
    if source is None:
        return unmeasured_golden(case) if later_calls else case.golden()
    try:
        status = source.stat()
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError:
        version = None  # `read_stored` finds it elsewhere, or says what is wrong
    return _loaded(case, source, later_calls, version)


@lru_cache(maxsize=1)  # the checks of one case follow each other
def _loaded(case: Case, path: Path, later_calls: bool, version: object) -> Golden:
    stored = read_stored(path)
    if isinstance(stored, Golden):
        return case.completed(stored) if later_calls or not isinstance(case, PartlyStored) else stored
    if not isinstance(case, PartlyStored):
        return case.completed(_recomputed(case, stored))
    golden = _redrawn(case, stored, path)
    return golden if later_calls else case.stored_part(golden)


def _redrawn(case: PartlyStored, sample: Sample, path: Path) -> Golden:
    given = case.given()
    given |= case.later_inputs(given)
    entry = cache_folder() / "goldens" / f"{checksum(archives.encode(sample))[:32]}.npz"
    expected = _cached(entry)
    if sample.first_difference(given, expected):
        expected = distinct(case.expect(given))
        if name := sample.first_difference(given, expected):
            raise InputError(
                f"the reference does not give the {name} that the golden {path} has a sample of. "
                "Store it again with regenerate-golden"
            )
        with suppress(InputError):  # a cache that cannot be written only costs time
            write_bytes(entry, archives.pack(expected))
    return Golden(given, case.with_repeats(expected), case.with_repeats(sample.gains))


def _recomputed(case: Case, sample: Sample) -> Golden:
    """Return the whole golden that a sample was taken of, from the cache or else as the case computes it now."""
    entry = cache_folder() / "goldens" / f"{checksum(archives.encode(sample))[:32]}.npz"
    with suppress(*archives.DAMAGE):
        golden = archives.decode(entry.read_bytes())
        if isinstance(golden, Golden) and not sample.first_difference(golden.given, golden.expected, "float32"):
            return golden
    golden = case.golden()
    if name := sample.first_difference(golden.given, golden.expected, "float32"):
        raise InputError(f"it no longer gives the {name} that its golden has a sample of, so its code has changed")
    with suppress(InputError):  # a cache that cannot be written only costs time
        write_bytes(entry, archives.encode(golden))
    return golden


def _cached(entry: Path) -> Tensors:
    """Return the cached outputs, or none if the entry is missing or damaged."""
    try:
        return archives.unpack(entry.read_bytes())
    except archives.DAMAGE:
        return {}
