"""`run` and `diagnose --runtime` judge one runtime alike."""

from pathlib import Path

import pytest

import conformance
from conformance.runtimes.base import Target
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.check import Check
from conformance.suite.export_cache import Export
from conformance.suite.goldens.golden_store import file_name
from conformance.suite.jobs import judge
from tests import faulty_backends

ROOT = Path(conformance.__file__).parent.parent
CASES = {case.id: case for case in load_catalogue(ROOT / "models")}
GRU = "gru-after-op14-f32"
SHOWN_BY = {
    "Sound": (GRU, "node"),
    "SwappedGates": (GRU, "node"),
    "DroppedBias": ("lstm-op14-f32", "node"),
    "KeptState": ("stream-lstm-op14-f32", "node"),
    "ReshapedState": ("step-lstm-packed-op14-f32", "node"),
    "IgnoredMask": ("mask-gru-after-op14-f32", "node"),
    "WrongElu": ("crnn-conv-f32", "torchscript"),
    "LateSlip": ("stream-rnn-op14-f32", "node"),
    "NotANumber": (GRU, "node"),
    "Widened": (GRU, "node"),
    "Omitting": ("step-lstm-op14-f32", "node"),
}
# Where the suite's case knows more than the model does. `diagnose` then has to be as exact as the model allows.
FROM_THE_MODEL_ALONE = {
    "KeptState": {"state.leaked"},  # the case also calls a second model, which takes no state
    "IgnoredMask": set(),  # only the case knows that a Where after the node is a mask
}


def test_every_backend_that_answers_is_listed():
    backends = [each for each in vars(faulty_backends).values() if isinstance(each, type) and hasattr(each, "prepare")]
    answering = {each.__name__ for each in backends if not issubclass(each, faulty_backends.Killed)}
    assert answering == set(SHOWN_BY)


def check_of(backend, name, export):
    golden, exported = ROOT / "golden" / file_name(name), {}
    if export == "torchscript":
        exported = Export(CASES[name], golden, export)().models
    return Check(CASES[name], golden, Target(f"tests.faulty_backends:{backend}"), export, exported)


@pytest.mark.parametrize("backend", SHOWN_BY)
def test_both_give_the_same_verdict_and_causes(backend):
    check = check_of(backend, *SHOWN_BY[backend])
    ran = judge(check)
    model = check.model(next(iter(check.models)))
    inputs = None
    if backend == "IgnoredMask":
        inputs = {"x": check.golden.given["X"][0]}  # some of its rows are zero
    diagnosed = conformance.diagnose(model, inputs, runtime=check.target.runtime)
    if backend == "Sound":
        assert (ran.status, diagnosed.verdict) == ("pass", "match")
        return
    causes = FROM_THE_MODEL_ALONE.get(backend, {cause.change for cause in ran.diagnosis.causes})
    assert ran.status == "mismatch"
    assert {cause.change for cause in diagnosed.causes} == causes, str(diagnosed)
    assert diagnosed.verdict == ("explained" if causes else "unexplained"), str(diagnosed)


def test_a_crash_and_a_refusal_are_told_as_in_a_run():
    """tests/suite has what `run` makes of these two. The others that never answer differ only in how they die."""
    model = check_of("Killed", GRU, "node").model()
    crashed = conformance.diagnose(model, runtime="tests.faulty_backends:Killed")
    assert crashed.verdict == "unexplained"
    assert "crashed: the process died" in str(crashed)
    refused = conformance.diagnose(model, runtime="tests.faulty_backends:Markup")
    assert (refused.conforms, refused.runtimes[0].status) == (False, "refused")
    assert "refuses the model" in str(refused)
