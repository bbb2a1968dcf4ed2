import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import conformance
from conformance.cli import main
from conformance.reports import summary, terminal
from conformance.reports.stored.reading import read_report

RELEASED = sorted((Path(__file__).parent.parent / "released").glob("*/report.json"))
RUNTIMES = ["tests.faulty_backends:SwappedGates", "onnx-reference"]
PATTERN = "gru-after-op14-f32 or rnn-op14-f32 or rnn-clip0.8-op14-f32 or lstm-clip0.8-op14-f32 or lstm-op14-f32"


@pytest.fixture(scope="module")
def whole():
    return conformance.run(runtimes=RUNTIMES, exports=["node"], pattern=PATTERN, jobs=1)


@pytest.fixture
def halves(whole):
    """Each has every other result."""
    stored = [json.loads(json.dumps(whole.to_json())) for _ in range(2)]
    for start, half in enumerate(stored):
        half["results"] = half["results"][start::2]
    return stored


def merged(folder, *reports, flags=()):
    paths = [folder / f"{number}.json" for number in range(len(reports))]
    for path, report in zip(paths, reports, strict=True):
        path.write_text(json.dumps(report))
    return CliRunner().invoke(main, ["report", *map(str, paths), *map(str, flags)], catch_exceptions=False)


def read_back(stored, folder):
    (folder / "stored.json").write_text(json.dumps(stored))
    return read_report(folder / "stored.json")


def test_a_report_reads_back_as_it_was_written(whole, tmp_path):
    stored = json.loads(json.dumps(whole.to_json()))
    assert json.loads(json.dumps(read_back(stored, tmp_path).to_json())) == stored


def test_shards_merge_into_the_whole_in_every_format(whole, halves, tmp_path):
    flags = [word for kind in ("json", "junit", "markdown", "html") for word in (f"--{kind}", tmp_path / kind)]
    done = merged(tmp_path, *halves, halves[0], flags=flags)
    assert done.exit_code == 1
    assert done.output.splitlines()[-1].startswith(summary.verdict(whole))
    results = json.loads((tmp_path / "json").read_text())["results"]
    assert sorted(map(json.dumps, results)) == sorted(json.dumps(result.to_json()) for result in whole.results)
    assert len(ElementTree.parse(tmp_path / "junit").findall(".//testcase")) == len(whole.results)
    assert all("clip.ignored" in (tmp_path / kind).read_text() for kind in ("markdown", "html"))


def test_the_headline_names_the_shards_that_are_missing(halves, tmp_path):
    halves[0]["shard"], halves[1]["shard"] = [1, 3], [3, 3]
    assert "(--shard) are missing: 2/3 of" in " ".join(merged(tmp_path, *halves).output.split())


def test_an_earlier_report_of_onnxruntime_keeps_its_verdict_and_version(tmp_path):
    stored = conformance.run(runtimes=["onnxruntime"], exports=["node"], pattern="rnn-op14-f32", jobs=1).to_json()
    report = read_back(
        {key: stored[key] for key in ("schema", "conforms", "partial", "environment", "results")}, tmp_path
    )
    assert report.conforms
    assert f"onnxruntime {stored['environment']['versions']['onnxruntime']} (cpu)" in terminal.render(report)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.parent.name)
def test_a_released_report_keeps_its_verdict(path, tmp_path):
    stored = json.loads(path.read_text())
    done = merged(tmp_path, stored, stored, flags=["--json", tmp_path / "out", "--html", tmp_path / "page"])
    assert done.exit_code == int(not stored["conforms"])
    assert len(json.loads((tmp_path / "out").read_text())["results"]) == len(stored["results"])


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda half: half["environment"]["targets"][1].update(version="0.1"), "onnx-reference on cpu with version"),
        (lambda half: half["digests"].update({"rnn-op14-f32": "other"}), "define the case rnn-op14-f32 differently"),
        (lambda half: half["results"][0].update(status="crash"), "in one and crash in the other"),
        (lambda half: half.update(strict=True), "--strict"),
        (lambda half: half.update(schema=99), "schema 99"),
        (lambda half: half.update(results=[{"status": "fine"}]), "is not a report"),
        (lambda half: half["results"][0].pop("status"), "[0].status"),
        (lambda half: half["results"][0].update(error="small"), "[0].error"),
        (lambda half: half["environment"].pop("versions"), "versions"),
    ],
)
def test_what_cannot_be_compared_is_refused(halves, edit, words, tmp_path):
    other = json.loads(json.dumps(halves[0]))
    edit(other)
    done = merged(tmp_path, halves[0], other)
    assert (done.exit_code, words in done.stderr) == (2, True), done.output


def test_a_source_is_never_overwritten(halves, tmp_path):
    done = merged(tmp_path, *halves, flags=["--json", tmp_path / "0.json"])
    assert (done.exit_code, "0.json" in done.stderr) == (2, True), done.output


def test_the_terminal_ends_with_the_verdict_and_says_nothing_twice_of_a_fault(whole, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    text = terminal.render(whole, verbose=True)
    assert "Does not conform" in text.splitlines()[-1]
    assert "Remove the clip" not in text
    assert "ONNX specifies that clip bounds" in text
    for block in text.split("\n\n"):
        sentences = [line.strip() for line in block.splitlines() if line.endswith(".")]
        assert len(sentences) == len(set(sentences))


def test_help_cuts_off_no_summary(command):
    assert "..." not in command("--help", env={"COLUMNS": "60"}).stdout.partition("Commands:")[2]
