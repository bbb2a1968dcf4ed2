"""Several real releases of a runtime: side by side, bisected, compared and excused."""

import json
import tomllib

import pytest

CASE = "gru-after-op14-f32"
ONE_CASE = ("--export", "node", "-k", CASE)
OLD = "onnxruntime==1.22.0"


@pytest.fixture(scope="module")
def side_by_side(command, tmp_path_factory):
    path = tmp_path_factory.mktemp("releases") / "report.json"
    done = command("run", "--runtime", OLD, "--runtime", "onnxruntime", *ONE_CASE, "--json", path)
    if done.returncode == 3:
        pytest.skip(done.text)
    assert done.returncode == 0, done.text
    return json.loads(path.read_text())


def test_a_release_runs_beside_the_installed_one(side_by_side):
    versions = side_by_side["environment"]["versions"]
    assert versions[OLD] == "1.22.0" != versions["onnxruntime"]
    assert [(result["runtime"], result["status"]) for result in side_by_side["results"]] == [
        (OLD, "pass"),
        ("onnxruntime", "pass"),
    ]


@pytest.mark.parametrize(
    ("runtime", "status", "words"),
    [
        ("onnxruntime==0.0.7", 3, "onnxruntime==0.0.7 cannot be installed"),
        ("onnxruntime==--pre", 2, "expected a release such as"),
        ("requests==2.0", 2, "requests has no releases that can be installed"),
    ],
)
def test_a_release_that_cannot_be_had_is_named(runtime, status, words, command):
    done = command("run", "--runtime", runtime, *ONE_CASE)
    assert (done.returncode, words in done.text) == (status, True), done.text


def test_bisect_finds_the_release_that_mended_a_fault(side_by_side, command):
    bisect = ("bisect", "--runtime", "onnxruntime", "--export", "node", "-k", "rnn-hardsig-op14-f32", "--from", "1.27")
    done = command(*bisect, "--to", "1.29")
    assert done.returncode == 0, done.text
    assert done.text.index("With onnxruntime 1.28.0:\nWrong results") < done.text.index("onnxruntime==1.29.0 (cpu)")
    assert "It changed in onnxruntime 1.29.0." in done.text
    done = command(*bisect, "--to", "1.28")
    assert (done.returncode, "No change: onnxruntime 1.27.0 and 1.28.0" in done.text) == (1, True), done.text


def test_two_stored_runs_are_compared_and_failures_become_known_deviations(tmp_path, command):
    (tmp_path / "known.toml").write_text("# ours\n")
    faulty = (
        "run",
        "--runtime",
        "tests.faulty_backends:DroppedBias",
        *ONE_CASE[:3],
        f"{CASE} or gru-after-nobias-op14-f32",
    )
    assert command(*faulty, "--json", tmp_path / "new.json", "--write-known", tmp_path / "known.toml").returncode == 1

    report = json.loads((tmp_path / "new.json").read_text())
    for result in report["results"]:
        result.update(status="crash" if result["status"] == "pass" else "pass", diagnosis=None)
    (tmp_path / "old.json").write_text(json.dumps(report))
    compared = command("report", tmp_path / "new.json", "--baseline", tmp_path / "old.json")
    assert compared.returncode == 1
    assert 0 < compared.text.index("Newly failing") < compared.text.index("Fixed")

    text = (tmp_path / "known.toml").read_text()
    (entry,) = tomllib.loads(text)["deviation"]
    assert (text[:7], entry["change"], entry["when"]) == ("# ours\n", "bias.dropped", {"case": CASE})
    (tmp_path / "known.toml").write_text(f'{text}url = "https://example.org/bugs/7"\n')
    excused = command(*faulty, "--known", tmp_path / "known.toml")
    assert (excused.returncode, "https://example.org/bugs/7" in excused.text) == (0, True), excused.text
