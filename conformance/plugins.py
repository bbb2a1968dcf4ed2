"""Runtimes and exporters by name. A plug-in's library is imported only when it is loaded."""

import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from conformance.errors import InputError, UnavailableError


@dataclass(frozen=True)
class Plugin:
    """What is known of a runtime or an exporter without importing it."""

    location: str  # module:attribute
    requirement: str  # for pip

    @property
    def module(self) -> str:
        return self.location.partition(":")[0]


AnyPlugin = TypeVar("AnyPlugin", bound=Plugin)


class PluginTable(dict[str, AnyPlugin]):
    """The built-in plug-ins by name. With an entry-point `group`, other packages' and module:attribute load too."""

    def __init__(self, kind: str, rows: dict[str, AnyPlugin], group: str | None = None, hint: str = "") -> None:
        super().__init__(rows)
        self._kind, self._group, self._hint = kind, group, hint

    def require(self, name: str) -> AnyPlugin:
        if name not in self:
            raise InputError(f"unknown {self._kind} {name!r}; the {self._kind}s are {', '.join(self)}")
        return self[name]

    def load(self, name: str) -> Any:
        if self._group and name not in self:
            return self._load_foreign(name, self._group)
        row = self.require(name)
        try:
            return pkgutil.resolve_name(row.location)
        except ImportError as error:
            raise UnavailableError(
                f"{name} cannot be imported ({error}). Install it with: pip install {row.requirement}"
            ) from error

    def _load_foreign(self, name: str, group: str) -> Any:
        from importlib.metadata import entry_points

        kind = self._kind
        registered = {entry.name: entry.value for entry in entry_points(group=group)}
        location = registered.get(name, name)
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))  # as `python -m` has it, but unable to shadow an installed package
        known = f"The {kind}s are {', '.join([*self, *registered])}, or {self._hint} as module:attribute."
        if not all(part.isidentifier() for part in location.replace(":", ".", 1).split(".")):
            raise InputError(f"unknown {kind} {name!r}. {known}")
        module, _, attribute = location.partition(":")
        try:
            return pkgutil.resolve_name(f"{module}:{attribute}")
        except ModuleNotFoundError as error:
            if name not in registered and f"{module}.".startswith(f"{error.name}."):
                raise InputError(f"unknown {kind} {name!r}: there is no module {error.name!r}. {known}") from error
            raise UnavailableError(f"{kind} {name} cannot be imported: {error}") from error
        except AttributeError as error:
            raise InputError(f"{kind} {name} cannot be loaded: {error}") from error
        except Exception as error:
            raise UnavailableError(f"{kind} {name} cannot be imported: {type(error).__name__}: {error}") from error
