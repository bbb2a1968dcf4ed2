"""Writing files so that a failure leaves the old ones whole."""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from conformance.errors import ConformanceError, InputError

# A user's module or kernel brings in other files, which only running it would show.
_SOURCE_CODE = (".py", ".c", ".h")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path with the same name in a private scratch folder, where the result can be written and read back.

    If the block ends well, the folder's files move into place, `path` last.
    """
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", target.parent) as folder:
            scratch = Path(folder, path.name)
            try:
                yield scratch
            except ConformanceError as error:
                error.args = (str(error).replace(str(scratch), str(path)),)
                raise
            for beside in set(Path(folder).iterdir()) - {scratch}:  # external data, under a name that is new
                _move(beside, target.with_name(beside.name))
            _move(scratch, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _move(scratch: Path, target: Path) -> None:
    """Put the scratch file in the target's place, with its mode and, where that is allowed, its owner and group."""
    with scratch.open("rb+") as written:
        os.fsync(written.fileno())
    if target.exists():
        old = target.stat()
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError, AttributeError):  # Windows has no chown
                os.chown(scratch, owner, group)
        with suppress(PermissionError):  # some file systems have no modes
            scratch.chmod(stat.S_IMODE(old.st_mode))
    scratch.replace(target)


def write_bytes(path: Path, content: bytes) -> None:
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout, which a rename would destroy
        try:
            path.write_bytes(content)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from error
        return
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, content: str) -> None:
    write_bytes(path, content.encode("utf-8", "backslashreplace"))


def refuse_overwriting(targets: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, to write over an input or to write two results to one file."""
    sources = [source for source in inputs if source is not None and source.exists()]
    seen: set[str] = set()
    for target in targets:
        if target is None:
            continue
        if target.is_dir():
            raise InputError(f"cannot write {target}: it is a folder")
        if target.exists() and any(target.samefile(source) for source in sources):
            raise InputError(
                f"{target} is one of the inputs, or holds the data of one; choose another name for the result"
            )
        if target.suffix in _SOURCE_CODE and target.exists():
            raise InputError(f"{target} is source code, which the inputs may need; choose another name for the result")
        resolved = os.path.realpath(target)
        if resolved in seen:
            raise InputError(f"{target} is named for two results; give each its own file")
        seen.add(resolved)
