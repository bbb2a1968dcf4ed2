"""Replacing several goldens and their manifest as one step.

New files wait in a staging folder, with the new manifest. Each old file is moved there as its successor takes its
place, and the manifest goes last. So for as long as a manifest is staged, the old files there are the ones that count.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from conformance.errors import InputError
from conformance.files.atomic import write_bytes
from conformance.suite.catalogue.locations import MANIFEST

_STAGING = ".regenerating"
_LOCK = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other process is writing in the folder. The lock ends with its process, even a killed one."""
    from filelock import FileLock  # every run reads goldens, and only a regeneration writes them

    lock = FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror or error}") from error
    try:
        yield
    finally:
        lock.release()


def is_unfinished(folder: Path) -> bool:
    """Return whether a replacement is under way, or was killed."""
    return (folder / _STAGING).exists()


def current(path: Path) -> Path:
    """Return where the golden is that the folder's manifest vouches for, even if a regeneration was killed."""
    staging = path.parent / _STAGING
    old = staging / "old" / path.name
    if (staging / MANIFEST).is_file() and old.is_file():
        return old
    return path


def replace_set(folder: Path, contents: Mapping[str, bytes], manifest: bytes, removed: Iterable[str]) -> None:
    staging = folder / _STAGING
    added = [name for name in contents if not (folder / name).exists()]
    try:
        for name, content in contents.items():
            write_bytes(staging / "new" / name, content)
        write_bytes(staging / MANIFEST, manifest)
        (staging / "old").mkdir()
        for name in [*contents, *removed]:
            if (folder / name).exists():
                (folder / name).replace(staging / "old" / name)
            if name in contents:
                (staging / "new" / name).replace(folder / name)
        (staging / MANIFEST).replace(folder / MANIFEST)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror or error}") from error
    finally:
        tidy(folder, added)


def tidy(folder: Path, added: Iterable[str] = ()) -> None:
    """Undo a replacement that did not finish, and remove the staging folder."""
    staging = folder / _STAGING
    try:
        if (staging / MANIFEST).is_file():
            for old in staging.glob("old/*"):
                old.replace(folder / old.name)
            for name in added:
                (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot put the old goldens back from {staging}: {error.strerror or error}") from error
    shutil.rmtree(staging, ignore_errors=True)
