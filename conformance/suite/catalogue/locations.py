"""Where the catalogue and the goldens come from."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from conformance.errors import InputError

MANIFEST = "manifest.json"
PROJECT_FILE = "conformance.toml"
_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel holds them inside the package; a checkout, installed as editable, holds them beside it.
_SHIPPED = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent


@dataclass(frozen=True)
class Locations:
    models: Path  # a catalogue, or a project's file
    golden: Path
    flags: tuple[str, ...] = ()  # that select them again
    is_project: bool = False

    def __str__(self) -> str:
        def shown(path: Path) -> str:
            return f"{path} (packaged)" if path.is_absolute() and path.parent == _SHIPPED else str(path)

        kind = "Project" if self.is_project else "Catalogue"
        return f"{kind}: {shown(self.models)}   Goldens: {shown(self.golden)}"

    @property
    def in_brief(self) -> str:
        if self.is_project:
            return f"the models in {self.models}"
        is_shipped = self.models.resolve().parent == _SHIPPED
        return "the built-in cases" if is_shipped else f"the cases in {self.models}"

    def mending_command(self, pattern: str | None = None) -> str:
        words = ["conformance", "regenerate-golden", *self.flags]
        if pattern:
            words += ["-k", pattern]
        return shlex.join(words)


def locate(models: Path | None = None, golden: Path | None = None, writing: bool = False) -> Locations:
    """Return the folders that the flags name, else `./models` and `./golden` by a manifest, else the packaged ones."""
    flags = [word for flag, path in (("--models", models), ("--golden", golden)) if path for word in (flag, str(path))]
    has_models = any(Path("models").glob("*.toml"))
    local = Path("golden", MANIFEST).is_file() and (has_models or not Path(PROJECT_FILE).exists())
    if golden is None:
        golden = Path("golden") if local or writing else _SHIPPED / "golden"
    if models is None:
        models = Path("models") if (local or writing) and has_models else _SHIPPED / "models"
    resolved = golden.resolve()
    if writing and (resolved.is_relative_to(_PACKAGE) or {"site-packages", "dist-packages"} & set(resolved.parts)):
        raise InputError(f"{golden} is inside an installed package; choose another folder with --golden")
    return Locations(models, golden, tuple(flags))
