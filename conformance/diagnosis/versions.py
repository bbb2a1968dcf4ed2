"""The versions that a report records."""

import platform
from collections.abc import Iterable
from functools import cache
from importlib import metadata

from conformance.runtimes.registry import adapter_of, name_and_release


@cache
def package_version(name: str) -> str | None:
    """Return an installed package's version, without importing it."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def versions_for(runtimes: Iterable[str]) -> dict[str, str]:
    """Return the versions of all that a diagnosis on these runtimes, or on none, rests on."""
    packages = ["rnn-conformance", "numpy", "onnx", "onnxruntime", "onnxruntime-gpu", "torch"]
    releases = {}
    for runtime in runtimes:
        if release := name_and_release(runtime)[1]:
            releases[runtime] = release
        else:
            packages += adapter_of(runtime).requirement.split()
    installed = {name: version for name in packages if (version := package_version(name))}
    return {"python": platform.python_version(), **installed, **releases}
