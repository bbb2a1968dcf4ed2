"""One case's outcome. Those in capitals must never happen."""

import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import conformance
from benchmarks.verdicts import questions
from testing.scoring import of_a_sound_port, of_an_unknown_fault

# Seeds go round these in turn. Half are trained models.
FORMS = {
    "faulty": (
        "trained", "small", "trained", "checkpoint", "trained", "printed", "trained, printed", "int8",
        "trained, int8", "checkpoint",
    ),
    "sound": (
        "trained", "small", "trained", "checkpoint", "trained", "printed", "trained, printed", "small", "trained",
        "small",
    ),
}  # fmt: skip


class Outcome(NamedTuple):
    form: str
    word: str
    seconds: float  # of CPU
    detail: str


def score(kind, folder, seed):
    """A fault may come in growing sizes. The first that is past the tolerance, or has to be, counts."""
    warnings.simplefilter("ignore")
    forms, started = FORMS[kind], time.process_time()
    form = forms[seed % len(forms)]
    # Each use of a form in the round gets seeds of its own, which in turn go round the models and the faults.
    form_seed = seed // len(forms) * forms.count(form) + forms[: seed % len(forms)].count(form)
    with tempfile.TemporaryDirectory() as scratch:
        for question in questions.ASKING[form](kind == "faulty", folder, Path(scratch), form_seed):
            verdict, detail = _answer(question)
            if verdict != "match" or question.must_show:
                break
    word = of_an_unknown_fault(verdict) if kind == "faulty" else of_a_sound_port(verdict)
    return Outcome(form, word, time.process_time() - started, f"{question.label} -> {verdict} {detail}")


def _answer(question):
    try:
        result = conformance.diagnose(question.model, question.inputs, question.outputs, **question.options)
    except conformance.ConformanceError as refusal:
        return "refused", str(refusal)
    return result.verdict, " ".join([*(cause.change for cause in result.causes), *result.diagnosis.doubts])
