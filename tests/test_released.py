"""What earlier releases stored still opens. Each folder in `released` is named for the commit that wrote it."""

import json
import shutil
from pathlib import Path

import pytest

import conformance
from conformance.reports.stored.reading import read_report

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_catalogue_goldens_deviations_and_report_open_unchanged(folder, command, tmp_path):
    stored = ["--known", "known.toml", "--baseline", "report.json", "--json", tmp_path / "now.json"]
    done = command("run", "--runtime", "tests.faulty_backends:SwappedGates", "--export", "node", *stored, cwd=folder)
    assert done.returncode == 0, done.text
    then, now = (json.loads(path.read_text()) for path in (folder / "report.json", tmp_path / "now.json"))
    assert then.keys() <= now.keys()
    for old, new in zip(then["results"], now["results"], strict=True):
        assert old.keys() <= new.keys()
        assert [old.get(key) for key in ("case", "status", "known")] == [
            new.get(key) for key in ("case", "status", "known")
        ]


EXPORTED = RELEASED / "e66395f"
LATEST = RELEASED / "176d423"


@pytest.fixture
def judged(command, tmp_path):
    def results(folder, release):
        command("run", "--outputs", folder, "-j", 1, "--json", tmp_path / "report.json", cwd=release)
        return json.loads((tmp_path / "report.json").read_text())["results"]

    return results


def test_an_exported_folder_with_results_is_judged(judged, tmp_path):
    folder = shutil.copytree(EXPORTED / "exported", tmp_path / "exported")
    (second_call,) = folder.glob("*/test_data_set_1/Y.npy")
    second_call.unlink()
    statuses = {result["case"][:4]: result["status"] for result in judged(folder, EXPORTED)}
    assert statuses == {"lstm": "pass", "gru-": "mismatch"}


def test_cases_exported_with_a_convention_are_judged(judged):
    assert [result["status"] for result in judged(LATEST / "exported", LATEST)] == ["pass", "pass"]


def test_goldens_are_what_this_release_would_write(command):
    done = command("regenerate-golden", "--check", "-j", 1, cwd=LATEST)
    assert (done.returncode, "8 unchanged" in done.stdout) == (0, True), done.text


@pytest.mark.parametrize("name", ["report.json", "failing.json"])
def test_a_report_is_written_again_with_nothing_lost(name):
    stored = json.loads((LATEST / name).read_text())
    report = read_report(LATEST / name)
    for result, kept in zip(report.results, stored["results"], strict=True):
        for boundary, fields in zip(result.boundaries, kept["boundaries"], strict=True):
            fields["summary"] = str(boundary)  # not stored data: each release words it from the other fields
    assert json.loads(json.dumps(report.to_json())) == stored


def test_a_report_still_tells_its_causes_boundaries_and_changes(command):
    done = command("report", LATEST / "failing.json")
    said = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "call.cached-state" in said
    assert "Affects models with a hidden_size of 17 or more (not a multiple of 8)" in said
    assert "Since the baseline, 2 checks changed" in said
    assert "no longer occurs: crash" in said


def test_a_saved_convention_still_describes_its_port():
    files = [LATEST / "port" / name for name in ("weights.npz", "in.npz", "out.npz")]
    assert conformance.diagnose(*files).verdict == "explained"
    assert conformance.diagnose(*files, convention=str(LATEST / "port" / "port.toml")).verdict == "match"
