"""`regenerate-golden`, `run` and the reports, on a team's own models."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.projects import team

ORT = ("--runtime", "onnxruntime")


def test_sound_models_conform_on_each_runtime_and_are_rows_of_the_matrix(project, command):
    done = team.run(command, project, "--html", "page.html", "--markdown", "page.md")
    assert done.returncode == 0, done.text
    assert {(result["case"], result["runtime"], result["status"]) for result in done.results} == {
        *((f"{name}/samples", "onnxruntime", "pass") for name in team.ENTRIES),
        ("kws/samples", "torch", "pass"),
        ("tagger/samples", "torch", "pass"),
    }
    assert len(done.text.splitlines()) <= 25
    assert done.stdout.splitlines()[-1].startswith("Conforms. 5 checks")
    assert "| vad | ✓ | · | ✓ |" in (project / "page.md").read_text()


@pytest.mark.cuda
def test_they_conform_on_cuda_and_say_where_they_ran(project, command):
    done = team.run(command, project, "--provider", "cuda", "--verbose")
    assert done.returncode == 0, done.text
    assert {(result["provider"], result["status"]) for result in done.results} == {("cuda", "pass")}
    assert "tagger: onnxruntime ran its recurrent layers on cuda." in done.text


def test_a_name_selects_its_model_alone_and_the_catalogue_can_be_added(project, command):
    team.write_project(project, team.ENTRIES | {"vad-2": team.ENTRIES["vad"]})
    assert command("list", "-k", "vad", cwd=project).stdout.split() == ["vad/samples"]
    done = team.run(
        command, project, *ORT, "--export=file", "--export=node", "--catalogue", "-k", "vad or lstm-op14-f32"
    )
    assert [(result["case"], result["status"]) for result in done.results] == [
        ("vad/samples", "pass"),
        ("lstm-op14-f32", "pass"),
    ]
    elsewhere = command("run", *ORT, "--project", project / "conformance.toml", "-k", "vad", cwd=project.parent)
    assert elsewhere.returncode == 0, elsewhere.text


def test_after_a_retrain_the_golden_is_stale_and_the_other_models_still_run(project, command):
    team.train(project, "kws", seed=1)
    done = team.run(command, project, *ORT, "--junit", "junit.xml")
    assert done.returncode == 2
    assert (
        "kws: stale golden: ckpt/kws.pt changed. Store a new one with: conformance regenerate-golden -k kws"
        in done.stderr
    )
    assert [(result["model"], result["status"]) for result in done.results] == [("tagger", "pass"), ("vad", "pass")]
    assert ElementTree.parse(project / "junit.xml").getroot().get("errors") == "1"
    assert command("report", "report.json", cwd=project).returncode == 2

    stored = command("regenerate-golden", "-j1", cwd=project)
    assert "kws/samples was stale: ckpt/kws.pt changed; its outputs differ by up to " in stored.text
    assert "2 unchanged, 1 written" in stored.text
    assert team.run(command, project, *ORT).returncode == 0


def test_other_samples_and_another_file_without_a_module_are_stale_too(project, command):
    shutil.copy(project / "samples/kws/0.npz", project / "samples/kws/3.npz")
    (project / "tagger.npz").unlink()
    team.spoil(project / "vad.onnx")
    done = team.run(command, project, *ORT)
    assert (done.returncode, done.results) == (2, [])
    assert "kws: stale golden: samples/kws/3.npz is new" in done.text
    assert "tagger: there is no file tagger.npz" in done.text
    assert "vad: stale golden: vad.onnx changed" in done.text


def test_a_model_that_a_runtime_refuses_fails_the_run_unless_that_is_known(project, command):
    refusing = ("--runtime", "tests.projects.backends:Refusing", "-k", "vad")
    done = team.run(command, project, *refusing)
    assert done.returncode == 1
    assert "vad does not run with tests.projects.backends:Refusing on cpu" in done.text
    known = f'[[deviation]]\nmodel = "vad"\nruntime = "{refusing[1]}"\nstatus = "unsupported"\nreason = "Not yet."'
    team.write_project(project, rest=known)
    assert team.run(command, project, *refusing).returncode == 0


def test_many_samples_become_several_cases_and_large_outputs_are_stored_as_a_sample(project, command):
    random = np.random.default_rng(1)
    for number in range(33):
        np.savez(project / f"samples/{number:02}.npz", tokens=random.integers(0, 20, (8, 90)), lengths=[90] * 8)
    team.write_project(project, {"tagger": 'onnx = "tagger.onnx"\ninputs = "samples/*.npz"'})
    assert command("regenerate-golden", "--prune", "-j1", cwd=project).returncode == 0
    assert sum(path.stat().st_size for path in project.glob("golden/*.npz")) < 60_000
    done = team.run(command, project)
    assert [(result["case"], result["status"]) for result in done.results] == [
        ("tagger/samples", "pass"),
        ("tagger/samples-2", "pass"),
    ]
    assert json.loads((project / "golden/manifest.json").read_text())["cases"].keys() == {
        r["case"] for r in done.results
    }


def test_inputs_that_could_not_show_a_fault_get_no_golden(project, command):
    np.savez(project / "vad.npz", frame=np.zeros((20, 1, 4), np.float32))
    before = (project / "golden/manifest.json").read_bytes()
    done = command("regenerate-golden", "-k", "vad", cwd=project)
    assert (done.returncode, (project / "golden/manifest.json").read_bytes()) == (2, before)
    assert "vad/samples: it needs other inputs. These data could not show a fault" in done.text


def test_a_report_is_never_written_over_a_models_file(project, command):
    done = command("run", "--json", "samples/kws/1.npz", cwd=project)
    assert done.returncode == 2
    assert np.load(project / "samples/kws/1.npz")["mel"].shape == (1, 6, 9)
