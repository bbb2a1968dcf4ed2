"""Which cases a command is about: a project's models, a catalogue, or both."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from conformance.errors import InputError
from conformance.suite.catalogue.locations import MANIFEST, PROJECT_FILE, Locations, locate

if TYPE_CHECKING:  # a run starts its workers before it imports these
    from conformance.suite.cases.base import Case
    from conformance.suite.projects.project_file import Project


@dataclass(frozen=True)
class Scope:
    locations: Locations  # of the project if there is one, and else of the catalogue
    project: "Project | None" = None
    catalogue: Locations | None = None  # beside a project

    def __str__(self) -> str:
        return "\n".join(map(str, filter(None, (self.locations, self.catalogue))))

    @property
    def in_brief(self) -> str:
        return " and ".join(where.in_brief for where in (self.locations, self.catalogue) if where)

    @property
    def flags(self) -> tuple[str, ...]:
        """The options that select these cases again."""
        return (*self.locations.flags, "--catalogue", *self.catalogue.flags) if self.catalogue else self.locations.flags

    def locations_of(self, case: "Case") -> Locations:
        return self.catalogue if self.catalogue and not case.traits.model else self.locations

    def cases(self) -> list["Case"]:
        from conformance.suite.catalogue.loading import load_catalogue

        if self.project is None:
            return [*load_catalogue(self.locations.models)]
        from conformance.suite.projects.case import cases_of

        if not self.project.models and not self.catalogue:
            raise InputError(f"{self.project.path} has no models; add one with `conformance add`")
        return [*cases_of(self.project), *(load_catalogue(self.catalogue.models) if self.catalogue else ())]

    def files(self) -> list[Path]:
        """Return the files that the cases come from. None of them may be written over."""
        files = []
        for locations in filter(None, (self.locations, self.catalogue)):
            files += [locations.models, *locations.models.glob("*.toml")]
            files += [locations.golden / MANIFEST, *locations.golden.glob("*.npz")]
        if self.project:
            from conformance.suite.projects.model_files import models_of

            files += [file for model in models_of(self.project) for file in model.files()]
        return files


def scope_of(
    project: Path | None, models: Path | None, golden: Path | None, with_catalogue: bool = False, writing: bool = False
) -> Scope:
    """Return the project that is named or lies in the current folder. `--models` alone asks for a catalogue instead."""
    if project is None and (not Path(PROJECT_FILE).exists() or (models and not with_catalogue)):
        return Scope(locate(models, golden, writing))
    from conformance.suite.projects.project_file import read_project

    path = project or Path(PROJECT_FILE)
    if path.is_dir():
        path /= PROJECT_FILE
    flags: tuple[str, ...] = ("--project", str(project)) if project else ()
    if not (with_catalogue or models):
        flags += ("--golden", str(golden)) if golden else ()
        return Scope(Locations(path, golden or path.parent / "golden", flags, is_project=True), read_project(path))
    of_the_project = Locations(path, path.parent / "golden", flags, is_project=True)
    return Scope(of_the_project, read_project(path), locate(models, golden))
