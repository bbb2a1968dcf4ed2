"""One case's outcome. Those in capitals must never happen."""

import time
from functools import partial
from typing import NamedTuple

import conformance
from benchmarks.trained import cases
from benchmarks.trained.faults import GENERATORS
from benchmarks.trained.port import Port
from testing import scoring
from testing.cases import VISIBLE

CASES = {
    "single": partial(cases.faulty_case, count=1),
    "pair": partial(cases.faulty_case, count=2),
    "sound": cases.sound_case,
    "device-single": cases.faulty_device_case,
    "device-sound": cases.sound_device_case,
}


class Outcome(NamedTuple):
    word: str
    seconds: float  # of CPU, in `diagnose`
    detail: str


def score(kind, folder, seed):
    if kind == "strange":
        return _of_an_unknown_fault(folder, seed)
    case = CASES[kind](folder, seed)
    diagnosis, seconds = _diagnosed(case)
    if case.planted:
        by_name = partial(scoring.by_name, case, seed, outputs_of=Port.outputs, generators=GENERATORS)
        word = scoring.of_a_known_fault(diagnosis, by_name)
    elif kind == "sound":
        word = scoring.of_a_sound_port(diagnosis.verdict, right=["match"])
    else:
        word = scoring.of_a_sound_port(diagnosis.verdict, scoring.PASSING, missed=["unexplained", "inconclusive"])
    return Outcome(word, seconds, scoring.described(case, diagnosis))


def _of_an_unknown_fault(folder, seed):
    """The first size that is past the tolerance counts. No tolerance may be above the cap of float32."""
    for case, moved in cases.strange_cases(folder, seed):
        diagnosis, seconds = _diagnosed(case)
        if diagnosis.verdict != "match" or moved > VISIBLE["float32"]:
            break
    return Outcome(scoring.of_an_unknown_fault(diagnosis.verdict), seconds, scoring.described(case, diagnosis))


def _diagnosed(case):
    started = time.process_time()
    result = conformance.diagnose(case.model.pieces.trained.model, case.model.inputs, case.observed)
    return result.diagnosis, time.process_time() - started
