"""Making goldens. Nothing is written until every selected case has been vetted and cross-checked."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from conformance.errors import InputError, RefusedError
from conformance.execution.pool import Crash, Pool, WorkerGroup
from conformance.files.records import DamagedFileError
from conformance.reference.comparison import largest_error
from conformance.reference.tolerance import PRECISIONS
from conformance.suite.cases.base import Case, Golden
from conformance.suite.cases.optional import PartlyStored
from conformance.suite.catalogue.locations import Locations
from conformance.suite.goldens import archives, golden_store, staging
from conformance.suite.goldens.golden_store import ManifestEntry
from conformance.suite.goldens.samples import Sample, distinct

_TIMEOUT = 900.0
_MOST_BYTES = 2**19  # of the outputs of a project's case. Of more, only a sample is stored
_GAIN_NOISE = 1e-3  # a gain is a small difference of outputs, so another machine has only its first digits


@dataclass
class Regeneration:
    unchanged: int = 0
    changed: dict[str, str] = field(default_factory=dict)  # id -> what was wrong with the stored golden
    moved: dict[str, float] = field(default_factory=dict)  # id -> the largest change of an output that both have
    rejected: dict[str, str] = field(default_factory=dict)  # id -> why it cannot have one
    orphans: list[str] = field(default_factory=list)  # stored, but not in the catalogue
    cross_checks: Counter[str] = field(default_factory=Counter)


def cross_check(case: Case, golden: Golden) -> str:
    """Return the name of the first independent implementation that agrees."""
    objections = []
    for name, outputs, precision in case.second_opinions(golden):
        errors = {output: largest_error(tensor, golden.expected[output]) for output, tensor in outputs.items()}
        wrong = [output for output, error in errors.items() if error > golden.tolerance(output, precision)]
        if errors and not wrong:
            return name
        objections += [f"{name} differs in {output} by {errors[output]:.1e}" for output in wrong[:1]]
    if case.traits.model:  # that a runtime differs on a user's model is for `run` to look into
        return "nothing"
    raise InputError(f"the cross-check fails: {'; '.join(objections) or 'no other implementation can run it'}")


def differs(stored: Golden | Sample, fresh: Golden) -> bool:
    """Return whether they differ by more than the last-bit noise of another machine's arithmetic."""
    for name, gain in stored.gains.items():
        if name not in fresh.gains or not np.isclose(gain, fresh.gains[name], rtol=_GAIN_NOISE, atol=0):
            return True
    if isinstance(stored, Sample):
        names_differ = list(stored.expected) != list(distinct(fresh.expected))
        return names_differ or stored.first_difference(fresh.given, fresh.expected) is not None
    if list(stored.given) != list(fresh.given) or list(stored.expected) != list(fresh.expected):
        return True
    if not all(np.array_equal(tensor, stored.given[name], equal_nan=True) for name, tensor in fresh.given.items()):
        return True
    return any(
        largest_error(stored.expected[name], tensor) > fresh.tolerance(name, PRECISIONS["float64"])
        for name, tensor in fresh.expected.items()
    )


@dataclass(frozen=True)
class _Made:
    cross_check: str = ""
    defect: str | None = None
    content: bytes = b""
    rejection: str | None = None
    moved: float | None = None


@dataclass(frozen=True)
class _Make:
    case: Case
    entry: ManifestEntry | None
    folder: Path
    group = WorkerGroup("goldens", startup=3.0)

    @property
    def cost(self) -> float:
        return 4 * self.case.cost(None)

    def __call__(self) -> _Made:
        case = self.case
        try:
            case.digest  # noqa: B018 - it reads a project's files, and says which is missing
            golden = case.golden()
            case.vet(golden)
            agreed = cross_check(case, golden)
        except (InputError, RefusedError) as error:
            return _Made(rejection=str(error))
        if isinstance(case, PartlyStored):
            is_large = case.is_large
            complete = case.completed(golden) if is_large else golden
        else:
            is_large = (
                bool(case.traits.model) and sum(tensor.nbytes for tensor in golden.expected.values()) > _MOST_BYTES
            )
            complete = golden
        stored, fresh = self._stored(), Sample.of(complete) if is_large else golden
        defect = golden_store.defect(case, self.entry, self.folder) or (None if stored else "unreadable")
        # A large one that an earlier release stored whole need not be replaced.
        if stored and not defect and differs(stored, complete if isinstance(stored, Sample) else golden):
            defect = "not what the reference gives"
        if defect is None:
            return _Made(agreed)
        return _Made(agreed, defect, archives.encode(fresh), moved=_largest_change(stored, fresh))

    def _stored(self) -> Golden | Sample | None:
        try:
            return golden_store.read_stored(self.folder / golden_store.file_name(self.case.id))
        except InputError:
            return None


def _largest_change(stored: Golden | Sample | None, fresh: Golden | Sample) -> float | None:
    if stored is None or type(stored) is not type(fresh):
        return None
    pairs = [(stored.expected[name], new) for name, new in fresh.expected.items() if name in stored.expected]
    return max((largest_error(old, new) for old, new in pairs if old.shape == new.shape), default=None)


def regenerate(
    cases: Sequence[Case],
    catalogue: Sequence[Case],
    locations: Locations,
    *,
    check: bool = False,
    prune: bool = False,
    jobs: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Regeneration:
    """Compute the goldens, and store those that changed. With `check`, or if any is rejected, nothing is written."""
    folder, outcome = locations.golden, Regeneration()
    entries = _stored_entries(folder, catalogue)
    # A project and a catalogue may share the folder.
    of_this_kind = {name for name, entry in entries.items() if bool(entry.model) == locations.is_project}
    outcome.orphans = sorted(of_this_kind - {case.id for case in catalogue})
    contents: dict[str, bytes] = {}
    new_entries: dict[str, ManifestEntry] = {}
    with Pool(jobs, _TIMEOUT) as pool:
        making = pool.run([_Make(case, entries.get(case.id), folder) for case in cases])
        for done, (position, made) in enumerate(making, 1):
            case = cases[position]
            progress(done, len(cases))
            if isinstance(made, Crash):
                made = _Made(rejection=made.message)
            if made.rejection is not None:
                outcome.rejected[case.id] = made.rejection
                continue
            outcome.cross_checks[made.cross_check] += 1
            if made.defect is None:
                outcome.unchanged += 1
                continue
            outcome.changed[case.id], contents[golden_store.file_name(case.id)] = made.defect, made.content
            if made.moved is not None:
                outcome.moved[case.id] = made.moved
            checksum = golden_store.checksum(made.content)
            new_entries[case.id] = ManifestEntry(checksum, case.digest, made.cross_check, case.traits.model, case.files)
    if check or outcome.rejected:
        return outcome
    removed = outcome.orphans if prune else []
    if contents or removed or staging.is_unfinished(folder):
        with staging.locked(folder):
            # Another regeneration may have stored its goldens since the manifest was first read.
            _store(folder, contents, _stored_entries(folder, catalogue) | new_entries, removed)
    return outcome


def _stored_entries(folder: Path, catalogue: Sequence[Case]) -> dict[str, ManifestEntry]:
    """Return the manifest's entries, or none if it is damaged and the folder holds our goldens."""
    try:
        return golden_store.read_manifest(folder)
    except DamagedFileError as error:
        if not any((folder / golden_store.file_name(case.id)).exists() for case in catalogue):
            raise InputError(f"{error}, or is another program's; remove it, or choose another --golden") from error
        return {}


def _store(folder: Path, contents: dict[str, bytes], entries: dict[str, ManifestEntry], removed: list[str]) -> None:
    staging.tidy(folder)  # after a run that was killed
    if contents or removed:
        kept = {name: entry for name, entry in entries.items() if name not in removed}
        staging.replace_set(folder, contents, golden_store.encode_manifest(kept), map(golden_store.file_name, removed))
