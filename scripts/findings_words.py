"""A recorded fault in words: from its trial, unless docs/findings/notes.toml has better ones."""

import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any

from findings_conditions import OF_THE_CALLS
from findings_records import RECORDS, Record

from conformance.diagnosis.deployed.known_faults import KnownFault, Trigger
from conformance.suite.conditions.condition import Condition
from conformance.suite.conditions.phrases import CELL_NAMES, models_with

_MOST_CONDITIONS = {"fallback": 6, "unsupported": 5}  # on the page
_WHAT = {
    "crash": "The process crashes.",
    "error": "A session's first call works, and a later one raises an error.",
    "fallback": "The outputs are right, but the node runs on the CPU.",
    "refusal": "It refuses the model.",
}


@dataclass(frozen=True)
class Worded:
    entry: Record

    @property
    def note(self) -> Record:
        """Every note on this fault, merged. A later one overrides."""
        entry, merged = self.entry, {}
        for note in notes():
            if entry["name"] in note["faults"] and entry["party"] in note.get("in", [entry["party"]]):
                merged |= note
        return merged

    @property
    def what(self) -> str:
        entry = self.entry
        if entry["name"] == "precision" and "what" not in self.note:
            return f"The model is computed in {entry['precision']}, which is coarser than its own type."
        unnamed = f"The outputs are wrong, first at {entry.get('seen')}."
        return self.note.get("what") or _WHAT.get(entry["name"]) or " ".join(entry.get("causes", [])) or unnamed

    @property
    def affects(self) -> str:
        entry = self.entry
        if "affects" in self.note:
            return str(self.note["affects"])
        if not entry["when"]:
            asked = entry.get("boundary", "").removeprefix("Affects ").removesuffix(".")
            return asked or f"cases such as {entry['example']}"
        most = _MOST_CONDITIONS.get(entry["status"], 3)
        return "; ".join([*map(_models, entry["when"][:most]), *["and more"] * (len(entry["when"]) > most)])

    @property
    def way_round(self) -> str:
        rewrite = self.entry.get("rewrite")
        return self.note.get("way_round") or (f"--fix rewrites it so that {rewrite}." if rewrite else "")

    @property
    def url(self) -> str:
        return self.note.get("url") or next(iter(self.entry.get("urls", [])), "")

    def for_inspect(self) -> KnownFault:
        entry = self.entry
        triggers = [
            Trigger(
                _of_the_model(condition),
                _models(condition),
                needs_inputs=not condition.keys().isdisjoint(OF_THE_CALLS),
            )
            for condition in entry["when"]
        ]
        where = (entry[key] for key in ("runtime", "provider", "version", "status"))
        return KnownFault(*where, self.what, triggers, self.way_round, self.url)


@cache
def notes() -> list[Record]:
    return list(tomllib.loads((RECORDS / "notes.toml").read_text())["note"])


def _of_the_model(condition: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Return the traits that a model shows, with those that it needs in order to take the unusual inputs."""
    needed: dict[str, list[Any]] = {}
    places = {str(value).partition("-")[2] for value in condition.get("non_finite", [])}
    if "empty_rows" in condition or places == {"padding"}:
        needed["padded"] = [True]
    if places and places <= {"h", "c"}:
        needed["initial"] = ["all", *sorted(places)]
    return needed | {key: values for key, values in condition.items() if key not in OF_THE_CALLS}


def _models(condition: dict[str, list[Any]]) -> str:
    obvious = [("export", ["node"]), ("cell", sorted(CELL_NAMES))]
    return models_with(
        [Condition(key, tuple(values)) for key, values in condition.items() if (key, values) not in obvious]
    )
