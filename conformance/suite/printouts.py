"""Reading what the `main.c` of `export --board` printed, from a serial terminal's log.

Each of its lines is `@cf CASE TEXT*CHECKSUM`, where the text is a case's title, `declined`, or an offset and the bits
of some values. Whatever else the log holds is skipped, and so is a line whose checksum fails.
"""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from conformance.errors import InputError, RefusedError
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Session, Target
from conformance.runtimes.kernel import BOARD
from conformance.runtimes.kernel.layers import GateStorage
from conformance.suite.cases.base import Case
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.made_up import Recording
from conformance.wording import counted

_LINE = re.compile(
    r"(?P<text>@cf (?P<number>\d{1,6}) "
    r"(?:of (?P<total>\d{1,6}) (?P<digest>[0-9a-f]{16}) (?P<gates>[a-z]{1,4}) (?P<keeps>[01])"
    r"|declined|(?P<offset>\d{1,9}) (?P<bits>(?:[0-9a-f]{8})+)))\*(?P<sum>[0-9a-f]{4})"
)
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\0\r\n]")  # with line ends, as a narrow terminal adds its own


@dataclass
class _Printed:
    """What was printed for one case."""

    case: LayerCase
    values: bytearray = field(default_factory=bytearray)  # big-endian floats, up to the first that is missing
    is_declined: bool = False

    @property
    def is_whole(self) -> bool:
        case = self.case
        return self.is_declined or len(self.values) == 4 * case.batch * (case.steps + self.has_c) * case.hidden_size

    @property
    def has_c(self) -> bool:
        return self.case.cell == "lstm"


class Printout(NamedTuple):
    """The board's last run in a log."""

    answers: dict[str, _Printed]  # of the cases that are there in full, by digest
    storage: dict[str, GateStorage]
    lost: dict[str, str]  # how many cases are not, and why; empty if all are there

    @property
    def cases(self) -> list[LayerCase]:
        return [printed.case for printed in self.answers.values()]

    def checks(self, cases: Sequence[Case]) -> list[Check]:
        answers = (_PrintedAnswers(self.answers, case) for case in cases)
        return [
            Check(case, None, answer.target, "node", stand_in=answer, gate_storage=self.storage)
            for case, answer in zip(cases, answers, strict=True)
        ]


def read_printout(path: Path, cases: Sequence[Case]) -> Printout:
    """Return the answers in a log. `cases` are all that may have been exported."""
    by_digest = {case.digest: case for case in reversed(cases) if isinstance(case, LayerCase)}
    printed: dict[int, _Printed] = {}
    storage, total, lines = {}, 0, _last_run(path)
    for line in lines:
        number = int(line["number"])
        if line["digest"]:
            if line["digest"] not in by_digest:
                raise InputError(f"case {number} of {path} is not in this catalogue; export again, or give --models")
            printed[number], total = _Printed(by_digest[line["digest"]]), int(line["total"])
            storage[str(printed[number].case.cell)] = GateStorage(line["gates"], line["keeps"] == "1")
        elif number in printed and not line["bits"]:
            printed[number].is_declined = True
        elif number in printed and 4 * int(line["offset"]) == len(printed[number].values):
            printed[number].values += bytes.fromhex(line["bits"])
    if not printed:
        raise InputError(
            f"{path} has no case that the main.c of `conformance export --board` printed. Its lines start with @cf; "
            "if the log is garbled, check the baud rate"
        )
    missing = [number for number in range(1, total + 1) if number not in printed or not printed[number].is_whole]
    answers = {entry.case.digest: entry for entry in printed.values() if entry.is_whole}
    last = int(lines[-1]["number"])
    lost = {f"{len(missing)} of {counted(total, 'case')}": _why(path, missing, last, printed)} if missing else {}
    return Printout(answers, storage, lost)


def _last_run(path: Path) -> list[re.Match[str]]:
    """Return the sound lines since the board last started. Earlier ones may come from other firmware."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines: list[re.Match[str]] = []
    for line in _LINE.finditer(_TERMINAL_CODES.sub("", content.decode("utf-16" if is_wide else "ascii", "replace"))):
        if reduce(lambda total, byte: (total * 31 + byte) & 0xFFFF, line["text"].encode(), 0) == int(line["sum"], 16):
            if lines and _position(line) <= _position(lines[-1]):
                lines = []
            lines.append(line)
    return lines


def _position(line: re.Match[str]) -> tuple[int, int]:
    return int(line["number"]), -1 if line["digest"] else int(line["offset"] or 0)


def _why(path: Path, missing: Sequence[int], last: int, printed: Mapping[int, _Printed]) -> str:
    sentences = []
    if missing[0] < last:
        sentences.append(
            f"{path} has lost or damaged lines, first in case {missing[0]}. Start the log before the board, "
            "or lower the baud rate."
        )
    if missing[-1] >= last:
        name = f" ({printed[last].case.id})" if last in printed else ""
        sentences.append(
            f"{path} stops {'in' if last in missing else 'after'} case {last}{name}. Either the log was cut short, "
            "or the board crashed or hung there."
        )
    return " ".join(sentences)


class _PrintedAnswers(Recording):
    """Answers the call of one case with what the board printed for it."""

    def __init__(self, answers: Mapping[str, _Printed], case: Case) -> None:
        super().__init__(Target(BOARD))
        self._answers, self._digest = answers, case.digest

    def of_case(self, case: Case) -> Recording | None:
        return _PrintedAnswers(self._answers, case) if case.digest in self._answers else None

    def describe(self) -> dict[str, str]:
        return {"version": "unknown"}

    def load(self, model: onnx.ModelProto) -> Session:
        if self._answers[self._digest].is_declined:
            raise RefusedError("conformance_accepts declines this layer")
        return _PrintedSession(self._answers[self._digest])


class _PrintedSession(Session):
    def __init__(self, printed: _Printed) -> None:
        self._printed = printed

    def run(self, inputs: Tensors) -> Tensors:
        case, values = self._printed.case, np.frombuffer(self._printed.values, ">f4").astype(np.float32)
        states = values.reshape(case.batch, -1, 1, case.hidden_size).transpose(1, 2, 0, 3)  # each h, then the last c
        outputs = {"Y": states[: case.steps], "Y_h": states[case.steps - 1]}
        return outputs | ({"Y_c": states[-1]} if self._printed.has_c else {})
