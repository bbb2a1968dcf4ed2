"""`conformance add`, and what is said of a bad entry."""

import pickle
import tomllib

import numpy as np
import pytest

from tests.projects import team

KWS = ("--module", "team_nets:Kws", "--weights", "ckpt/kws.pt")


def test_models_are_added_below_the_users_comments_and_then_conform(project, command):
    path = project / "conformance.toml"
    path.write_bytes(b'\xef\xbb\xbf# ours\r\nruntimes = ["onnxruntime"]  # no torch here')
    for arguments in (
        (*KWS, "--inputs", "samples/kws/0.npz", "samples/kws/1.npz"),  # as a shell expands a pattern
        ("--module", "team_nets:Tagger"),
        ("vad.onnx", "--stream"),
        ("--module", "team_nets:Vad", "--weights", "ckpt/vad.pt", "--onnx", "vad.onnx", "--stream", "--name", "both"),
    ):
        done = command("add", *arguments, cwd=project)
        assert done.returncode == 0, done.text
    assert "conformance regenerate-golden -k both" in done.text
    assert path.read_bytes().startswith(b'# ours\r\nruntimes = ["onnxruntime"]  # no torch here\r\n\r\n[models.kws]')
    assert tomllib.loads(path.read_text())["models"]["vad"] == {"onnx": "vad.onnx", "stream": True}

    assert command("regenerate-golden", "-j1", cwd=project).returncode == 0
    done = team.run(command, project, "--export", "file", "--export", "torchscript")
    assert [(result["case"], result["export"], result["status"]) for result in done.results] == [
        ("kws/samples", "torchscript", "pass"),
        ("tagger/made-up", "torchscript", "pass"),
        ("vad/made-up", "file", "pass"),
        ("both/made-up", "file", "pass"),
    ]


class Bomb:
    def __reduce__(self):
        return open, ("exploded", "w")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("kws.onnx",), "has a model kws already"),
        (("none.onnx",), "none: there is no file none.onnx"),
        (("--module", "no_nets:Net"), "net: the module no_nets:Net cannot be made: ModuleNotFoundError"),
        ((*KWS[:3], "ckpt/tagger.pt", "--name", "k"), "k: ckpt/tagger.pt does not fit team_nets:Kws: it lacks conv."),
        ((*KWS[:3], "bomb.pt", "--name", "k"), "k: "),
        ((*KWS, "--inputs", "wide.npz", "--name", "k"), "k: the module fails on mel [1, 7, 9]"),
        (("kws.onnx", "--inputs", "wide.npz", "--name", "k"), "k: wide.npz: expected the input mel [batch, 6, frames]"),
        (("kws.onnx", "--name", "a.b"), "a model's name is made of"),
    ],
)
def test_a_bad_model_is_named_and_nothing_is_written(arguments, words, project, command):
    np.savez(project / "wide.npz", mel=np.ones((1, 7, 9)))
    (project / "bomb.pt").write_bytes(pickle.dumps(Bomb(), 2))
    before = (project / "conformance.toml").read_bytes()
    done = command("add", *arguments, cwd=project)
    assert (done.returncode, (project / "conformance.toml").read_bytes()) == (2, before)
    assert words in done.text
    assert not (project / "exploded").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[models.a]\nonxx = "a.onnx"', "[models.a]: unknown key 'onxx'"),
        ('[models.a]\nonnx = "a.onnx"\ntolerance = -1', "[models.a]: tolerance has to be the largest error"),
        ('[models.a]\nweights = "a.pt"', "[models.a]: it needs an onnx file, a module, or both"),
        ('runtimes = ["os:system"]', "A project imports only its own modules"),
        ('[[deviation]]\nmodel = "b"\nruntime = "x"\nstatus = "crash"\nreason = "r"', "entry 1: there is no model b"),
    ],
)
def test_a_bad_project_file_names_the_entry(text, words, tmp_path, command):
    (tmp_path / "conformance.toml").write_text(text)
    done = command("run", cwd=tmp_path)
    assert done.returncode == 2
    assert words in done.text


def test_a_module_that_no_longer_imports_costs_only_its_own_models(project, command):
    (project / "team_nets.py").write_text("import nothing_of_that_name")
    done = team.run(command, project)
    assert (done.returncode, [result["model"] for result in done.results]) == (2, ["vad"])
    assert "kws: the module team_nets:Kws cannot be made: ModuleNotFoundError" in done.text
