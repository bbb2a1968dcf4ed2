"""Compiling a kernel into a shared library."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from conformance.errors import InputError, UnavailableError
from conformance.files.convention_files import convention_named
from conformance.frameworks.presets import framework_with_layout
from conformance.runtimes.base import Target
from conformance.runtimes.kernel import FOLDER, HEADER, VARIABLES, is_c_file

_MOST_LINES = 30  # of the compiler's output


@contextmanager
def compiled(sources: Sequence[Path], convention: str) -> Iterator[Target]:
    """Yield the target for a kernel's files. Its library lasts as long as the block."""
    for source in sources:
        if not source.is_file():
            raise InputError(f"the kernel {source} is not a file")
    if not is_c_file(str(sources[0])):
        raise InputError(f"--kernel takes a C file, whose name ends in .c; found {sources[0]}")
    framework_with_layout(convention_named(convention))
    with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
        library = Path(folder, "kernel.so")
        command = [*_command([str(source.absolute()) for source in sources]), "-I", str(FOLDER), "-o", str(library)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
        if done.returncode:
            said = (done.stdout + done.stderr).replace(f"{Path.cwd()}{os.sep}", "").splitlines()[:_MOST_LINES]
            heading = f"{sources[0]} does not compile. Its interface is {FOLDER / HEADER}, and CFLAGS can add options."
            raise InputError("\n".join([heading, *said]))
        options = {"library": str(library), "convention": convention, "command": json.dumps(command[:-4])}
        yield Target(str(sources[0]), options=tuple(options.items()))


def _command(sources: Sequence[str]) -> list[str]:
    try:
        named, flags = (shlex.split(os.environ.get(variable, "")) for variable in VARIABLES)
    except ValueError as error:
        raise InputError(f"CC or CFLAGS cannot be read: {error}") from error
    compiler = named or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]
    if not shutil.which(compiler[0]):
        raise UnavailableError(
            f"--kernel needs a C compiler, and {compiler[0]} was not found. Install gcc or clang, or name one in CC"
        )
    # Hidden unless declared otherwise: a kernel's own `step` or `gemv` must not resolve to another library's.
    return [*compiler, "-O2", "-shared", "-fPIC", "-fvisibility=hidden", *sources, *flags, "-lm"]
