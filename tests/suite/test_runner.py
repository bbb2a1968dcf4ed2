from collections import Counter

import pytest

import conformance
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import locate

THREE = "rnn-op14-f32 or gru-after-op14-f32 or lstm-op14-f32"


def run_faulty(name, pattern=THREE, **options):
    report = conformance.run(
        runtimes=[f"tests.faulty_backends:{name}"], exports=["node"], pattern=pattern, jobs=1, **options
    )
    return report, {result.case: result for result in report.results}


def test_the_catalogue_conforms_on_the_cpu(monkeypatch):
    """All the small cases, and a sample of the large ones, which `make run` has in full."""
    cases = load_catalogue(locate(None, None).models)
    large = [case for case in cases if getattr(case, "is_large", False)]
    chosen = {case.id for case in cases} - {case.id for case in large} | {case.id for case in large[::16]}
    monkeypatch.setattr(
        "conformance.suite.catalogue.loading.load_catalogue", lambda _: [case for case in cases if case.id in chosen]
    )
    report = conformance.run(exports=["node", "scan"])
    assert {result.case for result in report.results} == chosen
    passes = Counter(result.runtime for result in report.results if result.status == "pass")
    assert [result for result in report.results if result.fails] == []
    assert report.conforms
    assert passes["onnxruntime"] >= 300
    assert passes["torch"] >= 100


@pytest.mark.cuda
def test_cuda_shows_the_dropped_bias_and_the_fallbacks():
    report = conformance.run(providers=["cuda"], exports=["node"])
    by_case = {r.case: r for r in report.results if (r.runtime, r.dtype) == ("onnxruntime", "float32")}
    assert report.conforms
    assert by_case["gru-before-op14-f32"].status == "fallback"
    assert by_case["gru-after-op14-f32"].status == "pass"
    assert any(cause.change == "bias.dropped" for r in by_case.values() if r.diagnosis for cause in r.diagnosis.causes)


def test_only_the_cell_with_the_fault_fails_and_the_cause_is_named():
    report, results = run_faulty("SwappedGates")
    assert not report.conforms
    assert [case for case, result in results.items() if result.status != "pass"] == ["gru-after-op14-f32"]
    assert [cause.change for cause in results["gru-after-op14-f32"].diagnosis.causes] == ["gate-order.rzn"]


@pytest.mark.parametrize("backend", ["NotANumber", "Widened"])
def test_malformed_outputs_never_pass(backend):
    _, results = run_faulty(backend)
    assert {(result.status, result.diagnosis.verdict) for result in results.values()} == {("mismatch", "unexplained")}


def test_a_known_deviation_excuses_its_own_cause_alone(tmp_path):
    (known := tmp_path / "known.toml").write_text(
        '[[deviation]]\nruntime = "tests.faulty_backends:DroppedBias"\nversions = ""\nstatus = "mismatch"\n'
        'change = "bias.dropped"\nreason = "planted"\n'
        '[[deviation]]\nruntime = "tests.faulty_backends:SwappedGates"\nversions = ""\nstatus = "mismatch"\n'
        'change = "bias.dropped"\nreason = "planted"\n'
    )
    assert all(result.known for result in run_faulty("DroppedBias", known_deviations=[known])[1].values())
    assert not run_faulty("SwappedGates", known_deviations=[known])[0].conforms


def test_shards_together_give_the_unsharded_results():
    def outcomes(**options):
        report = conformance.run(
            runtimes=["onnxruntime"], exports=["node"], pattern="rnn and bidir and empty", jobs=1, **options
        )
        return [(result.case, result.status, result.error) for result in report.results]

    first, second = outcomes(shard=(1, 2)), outcomes(shard=(2, 2))
    assert first
    assert second
    assert sorted(first + second) == sorted(outcomes())


def test_a_batch_of_empty_rows_alone_is_an_allowed_variant(tmp_path, command):
    (tmp_path / "cases.toml").write_text('[[cases]]\ncell = "gru-after"\nlengths = "0"\nbatch = 1\n')
    assert command("regenerate-golden", "--models", tmp_path, "--golden", tmp_path / "golden").returncode == 0
    (result,) = conformance.run(
        runtimes=["onnxruntime"], exports=["node"], models=tmp_path, golden=tmp_path / "golden"
    ).results
    assert result.status == "variant"
