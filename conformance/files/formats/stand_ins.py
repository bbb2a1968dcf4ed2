"""Inert stand-ins for the objects that a torch checkpoint holds beside its tensors, such as an argparse.Namespace.

torch's restricted loader is handed one for every class and function that the file names. Nothing that the file names
is imported or called: a stand-in only keeps the plain data that the real thing would have been given.
"""

import io
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from conformance.files import limits
from conformance.files.sources import OpenFile, dtype_named
from conformance.files.trees import Leaf

_LEGACY_PICKLES = 4  # a mark, a version and a description of the machine come before the checkpoint's own
# No honest checkpoint names these. They get no stand-in, so that the file is refused and its owner hears of it.
_HOSTILE = ("builtins.eval", "builtins.exec", "builtins.open", "builtins.__import__", "subprocess.")
_MADE_BY = "_stand_in"  # the attribute by which a plain mapping remembers that it was, say, a defaultdict


class _StandInType(type):
    def __call__(cls: Any, *arguments: Any) -> Any:
        made = cls.__new__(cls, *arguments)
        vars(made).get(_MADE_BY, made).called = True
        return made


class StandIn(metaclass=_StandInType):
    stands_for = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None
    called = False  # the file calls it, and does not only allocate it

    def __new__(cls, *arguments: Any) -> Any:
        made = super().__new__(cls)
        made.arguments = arguments
        if not cls.stands_for.lower().endswith("dict"):
            return made
        mapping: OrderedDict[Any, Any] = OrderedDict()  # torch fills no mapping but the plain ones
        setattr(mapping, _MADE_BY, made)
        return mapping

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def contents(self) -> Any:
        """A NumPy array's numbers, or the attributes of any other object."""
        if not self.stands_for.endswith("multiarray._reconstruct"):
            return self.state
        _, shape, described, is_fortran, data = self.state
        dtype = dtype_named(described.state[1].strip("|=") + described.arguments[0])
        if dtype is None:
            return None
        return Leaf(np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C"))


class Pickler(pickle._Pickler):
    """Writes each stand-in as what it stands for. The C pickler would insist on importing that."""

    write: Any

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, type) and issubclass(obj, StandIn):
            module, _, name = obj.stands_for.rpartition(".")
            self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        elif id(obj) in self.memo:  # type: ignore[attr-defined]
            super().save(obj, save_persistent_id)  # type: ignore[misc]
        elif isinstance(obj, StandIn):
            self._save_made(obj, obj, {}, obj.state)
        elif isinstance(obj, OrderedDict) and hasattr(obj, _MADE_BY):
            state = dict(vars(obj))
            self._save_made(obj, state.pop(_MADE_BY), obj, state or None)
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def _save_made(self, obj: Any, maker: StandIn, items: Mapping[Any, Any], state: Any) -> None:
        self.save(type(maker))
        self.save(maker.arguments)
        self.write(pickle.REDUCE if maker.called else pickle.NEWOBJ)
        self.memoize(obj)  # type: ignore[attr-defined]
        for key, value in items.items():
            self.save(key)
            self.save(value)
            self.write(pickle.SETITEM)
        if state is not None:
            self.save(state)
            self.write(pickle.BUILD)


def for_globals_of(source: OpenFile) -> list[tuple[type, str]]:
    """Return a stand-in for each class or function that a checkpoint names.

    They are as torch.serialization.safe_globals takes them. What torch allows by itself takes precedence.
    """
    budget = limits.MemoryBudget(0)
    made = []
    for name in set(_globals(source)):
        budget.count_entry()
        if not name.startswith(_HOSTILE):
            made.append((type("StandIn", (StandIn,), {"stands_for": name}), name))
    return made


def _globals(source: OpenFile) -> Iterator[str]:
    if source.has_member("data.pkl"):
        name = next(name for name in source.archive.namelist() if name.endswith("data.pkl"))
        streams: list[Any] = [io.BytesIO(source.member(name))]
    else:
        source.stream.seek(0)
        streams = [source.stream for _ in range(_LEGACY_PICKLES)]
    for stream in streams:
        for operation, argument, _ in pickletools.genops(stream):
            if operation.name == "GLOBAL":
                yield str(argument).replace(" ", ".").replace("__builtin__.", "builtins.")
