"""Other releases of a runtime, as in `onnxruntime==1.22.0`. Each goes into the cache, without its dependencies."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import util
from pathlib import Path

from conformance.errors import InputError, UnavailableError
from conformance.files.cache import cache_folder
from conformance.runtimes.registry import ADAPTERS, name_and_release

_VERSION = re.compile(r"\d[\w.+!]*", re.ASCII)
_NO_INDEX = re.compile(r"Retry\(total=0|Failed to fetch")  # pip's last try, and uv's


class NoIndexError(UnavailableError):
    """The network failed, which says nothing of the release."""


def packages_of(runtime: str, provider: str) -> list[str]:
    """Return the distributions that a release of this runtime consists of."""
    name, release = name_and_release(runtime)
    if name not in ADAPTERS or not ADAPTERS[name].has_releases:
        choices = ", ".join(name for name, adapter in ADAPTERS.items() if adapter.has_releases)
        raise InputError(f"{name} has no releases that can be installed; these have: {choices}")
    if release is not None and not _VERSION.fullmatch(release):
        raise InputError(f"expected a release such as {name}==1.22.0, found {runtime!r}")
    if name == "onnxruntime" and provider == "cpu":
        return ["onnxruntime"]  # a tenth of the size of the GPU build
    return ADAPTERS[name].requirement.split()


def folder_of(runtime: str, provider: str) -> Path | None:
    """Return where a release is kept, or None for a runtime that is used as it is installed."""
    release = name_and_release(runtime)[1]
    if release is None:
        return None
    return cache_folder() / "releases" / f"{packages_of(runtime, provider)[0]}-{release}-{sys.implementation.cache_tag}"


def install(runtime: str, provider: str) -> None:
    """Install a release, unless it is in the cache. Runs that share the cache may do so at once."""
    folder, release = folder_of(runtime, provider), name_and_release(runtime)[1]
    if folder is None or folder.is_dir():
        return
    pinned = [f"{package}=={release}" for package in packages_of(runtime, provider)]
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            # Wheels only, so that no code of theirs runs before a worker imports it.
            options = ["--no-deps", "--only-binary=:all:", "--target", str(Path(scratch, "release"))]
            _output_of([*_installer(), *options, *pinned], f"{runtime} cannot be installed")
            Path(scratch, "release").rename(folder)
    except OSError as error:
        if not folder.is_dir():
            raise UnavailableError(f"{runtime} cannot be installed in {folder.parent}: {error.strerror}") from error


def releases_of(runtime: str, provider: str) -> list[str]:
    """Return the releases that the package index has for this Python, the oldest first."""
    from packaging.version import Version

    pip = (
        [sys.executable, "-m", "pip"]
        if util.find_spec("pip")
        else [_uv(), "tool", "run", "--python", sys.executable, "pip"]
    )
    words = [*pip, "index", "versions", "--only-binary=:all:", packages_of(runtime, provider)[0]]
    listing = _output_of(words, f"the releases of {runtime} cannot be listed", accepts_local_wheels=False)
    return sorted(re.findall(r"[^\s,]+", listing.partition("Available versions:")[2].partition("\n")[0]), key=Version)


def _installer() -> list[str]:
    if util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--no-compile"]
    return [_uv(), "pip", "install", "--python", sys.executable]


def _uv() -> str:
    if uv := shutil.which("uv"):
        return uv
    raise UnavailableError("another release can be installed only with pip or uv, and neither is here")


def _output_of(words: list[str], failure: str, accepts_local_wheels: bool = True) -> str:
    environment = os.environ | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=environment
    )
    if done.returncode == 0 and (accepts_local_wheels or not _NO_INDEX.search(done.stderr)):
        return done.stdout
    if _NO_INDEX.search(done.stderr):
        raise NoIndexError(f"{failure}: the package index cannot be reached")
    raise UnavailableError(f"{failure}: {(done.stderr.strip().splitlines() or ['no reason was given'])[-1]}")
