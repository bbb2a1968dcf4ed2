"""Which builds of onnxruntime are installed, and what the CUDA one needs. It does not import onnxruntime."""

from importlib import metadata, util
from pathlib import Path

from conformance.runtimes.gpu import driver_version

_MODULE = "onnxruntime/__init__.py"


def installed_builds() -> dict[str, str]:
    """Return each distribution that wrote the `onnxruntime` folder, with its version.

    Two overwrite each other's files.
    """
    spec = util.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        return {}
    builds = {}
    for folder in sorted(Path(spec.origin).parent.parent.glob("o[nr]*.dist-info")):  # onnxruntime*, ort_nightly*
        distribution = metadata.Distribution.at(folder)
        if any(line.startswith(f"{_MODULE},") for line in (distribution.read_text("RECORD") or "").splitlines()):
            builds[distribution.name] = distribution.version
    return builds


def clash(builds: dict[str, str]) -> str | None:
    if len(builds) < 2:
        return None
    names = " and ".join(f"{name} {version}" for name, version in builds.items())
    return (
        f"{names} are installed in the same folder, so the one that was tested may be either, or a mixture. "
        f"To keep one: pip uninstall -y {' '.join(builds)} && pip install THE_ONE"
    )


def cuda_advice(version: str, built_for: str | None) -> str:
    """Return advice for a CUDA provider that does not start. `built_for` is the CUDA release that the build names."""
    libraries = {
        package.name: package.version for package in metadata.distributions() if _is_cuda_library(package.name or "")
    }
    found = ", ".join(f"{name} {libraries[name]}" for name in sorted(libraries)) or "none from pip"
    return (
        f"It was built for CUDA {built_for or 'of an unknown release'} and cuDNN 9. The driver is "
        f"{driver_version() or 'unknown'}, and the libraries are: {found}. "
        f"Install its own with: pip install 'onnxruntime-gpu[cuda,cudnn]=={version}'"
    )


def _is_cuda_library(name: str) -> bool:
    return name.replace("_", "-").startswith(("nvidia-cuda-runtime", "nvidia-cudnn"))
