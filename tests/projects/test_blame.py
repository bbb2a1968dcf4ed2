"""Each failure of a team's model is put down to the right party, layer and cause."""

import re
import shlex
import subprocess
import sys

import onnx
import pytest
import torch

import conformance
from tests.faulty_backends import DroppedBias
from tests.projects import nets, team

ORT = ("--runtime", "onnxruntime")


def test_a_wrong_export_is_a_mismatch_of_the_file_and_its_workaround_mends_it(project, command):
    team.spoil(project / "kws.onnx")
    team.spoil(project / "tagger.onnx", DroppedBias.edit)
    done = team.run(command, project, *ORT)
    assert done.returncode == 1
    assert team.faults(done) == [("kws", "exporter", "gate-order.rzn"), ("tagger", "exporter", "bias.dropped")]
    assert "kws, the ONNX file" in done.text
    assert 'In the layer "/gru/GRU"' in done.text

    command(*shlex.split(done.results[0]["workaround"])[1:], cwd=project)
    (project / "kws.fixed.onnx").replace(project / "kws.onnx")
    assert team.run(command, project, *ORT, "-k", "kws").returncode == 0


def test_an_export_of_other_weights_gets_no_cause(project, command):
    weights = (project / "ckpt/kws.pt").read_bytes()
    team.train(project, "kws", seed=1)
    (project / "ckpt/kws.pt").write_bytes(weights)
    done = team.run(command, project, *ORT, "-k", "kws")
    assert team.faults(done) == [("kws", "exporter")]
    assert "export it again" in " ".join(done.text.split())


def test_an_export_that_froze_a_size_is_found_at_another_size(project, command):
    team.write_project(project, {"kws": team.ENTRIES["kws"].replace("*", "0")})
    assert command("regenerate-golden", cwd=project).returncode == 0
    model = onnx.load(project / "kws.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 12
    onnx.save(model, project / "kws.onnx")
    done = team.run(command, project, *ORT)
    assert team.faults(done) == [("kws", "exporter", "export.frozen-size")]
    assert "samples/kws/0.npz with frames = 15" in done.text


def test_a_faulty_runtime_is_blamed_in_a_module_a_packed_model_and_a_stream(project, command):
    done = team.run(command, project, "--runtime", "tests.faulty_backends:DroppedBias", "--reproducers", "bugs")
    assert done.returncode == 1
    assert team.faults(done) == [(name, "runtime", "bias.dropped") for name in team.ENTRIES]
    assert "Workaround: conformance diagnose vad.onnx --runtime tests.faulty_backends:DroppedBias --stream" in done.text

    (script,) = project.glob("bugs/vad-*/reproduce.py")
    environment = {"PYTHONPATH": ":".join(sys.path)}
    shown = subprocess.run([sys.executable, script.name], cwd=script.parent, env=environment, capture_output=True)
    assert (shown.returncode, b"Traceback" in shown.stderr) == (1, False)


def test_changed_code_is_the_modules_fault_and_not_the_files(project, command):
    code = (project / "team_nets.py").read_text()
    (project / "team_nets.py").write_text(code.replace(".transpose(1, 2))", ".transpose(1, 2) / 2)"))
    done = team.run(command, project.parent, "--project", project, "-k", "kws")
    assert team.faults(done) == [("kws", "module", "scale.inputs")]
    assert "team_nets:Kws no longer gives its golden" in done.text

    rerun, store = (
        shlex.split(re.search(f"{lead}: conformance (.*)", done.text)[1]) for lead in ("Rerun", "meant, run")
    )
    assert [command(*words, cwd=project.parent).returncode for words in (rerun, store, rerun)] == [1, 0, 0]


def test_a_tolerance_accepts_a_small_error_but_no_named_cause(project, command):
    noisy = ("--runtime", "tests.projects.backends:Noisy", "-k", "tagger")
    team.write_project(project, {name: f"{entry}\ntolerance = 1e-4" for name, entry in team.ENTRIES.items()})
    assert team.faults(team.run(command, project, *noisy)) == [("tagger", "runtime")]
    team.write_project(project, {name: f"{entry}\ntolerance = 10" for name, entry in team.ENTRIES.items()})
    assert team.run(command, project, *noisy).returncode == 0
    done = team.run(command, project, "--runtime", "tests.projects.backends:ResetAlwaysBefore", "-k", "kws")
    assert team.faults(done) == [("kws", "runtime", "reset-gate.before")]


def test_assert_conforms_takes_a_batch_in_which_no_row_is_whole(project):
    module = nets.Tagger()
    module.load_state_dict(torch.load(project / "ckpt/tagger.pt")["state_dict"])
    example = torch.randint(20, (4, 9), generator=torch.manual_seed(0)), torch.tensor([4, 9, 2, 5])
    conformance.assert_conforms(module, example, project / "tagger.onnx")
    team.spoil(project / "tagger.onnx", DroppedBias.edit)
    with pytest.raises(AssertionError, match="First wrong: tags"):
        conformance.assert_conforms(module, (example[0], example[1] - 1), project / "tagger.onnx")


def test_a_report_does_not_replace_a_module(project, command):
    source = (project / "team_nets.py").read_text()
    done = command("run", "--json", "team_nets.py", cwd=project)
    assert (done.returncode, (project / "team_nets.py").read_text()) == (2, source)
