import resource
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from conformance.errors import InputError
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.catalogue.selection import select
from conformance.suite.goldens.golden_store import read_manifest, read_stored, verify
from conformance.suite.goldens.regenerate import regenerate


@pytest.fixture(scope="session")
def generated(tmp_path_factory, command):
    (models := tmp_path_factory.mktemp("own") / "my modèls [1]").mkdir()
    (models / "cases.toml").write_text('[[cases]]\ncell = ["gru-after", "lstm"]\n')
    assert command("regenerate-golden", "--models", models, "--golden", models / "golden").returncode == 0
    return models


@pytest.fixture
def users_catalogue(tmp_path, generated):
    """A user's catalogue, in a folder with an awkward name."""
    models = shutil.copytree(generated, tmp_path / generated.name)
    return models, ["--models", models, "--golden", models / "golden"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("damage", ["missing", "edited", "stale"])
def test_a_bad_golden_is_refused_and_mended(users_catalogue, command, damage):
    models, flags = users_catalogue
    run, golden = ["run", "--runtime", "onnxruntime", "--export", "node", *flags], models / "golden/lstm-op14-f32.npz"
    if damage == "missing":
        golden.unlink()
    elif damage == "edited":
        golden.write_bytes(golden.read_bytes()[:-1] + b"x")
    else:
        (models / "cases.toml").write_text('[[cases]]\nname = "lstm-op14-f32"\nsteps = 7\n')
    refused = command(*run)
    assert refused.returncode == 2
    assert "regenerate-golden" in refused.text
    assert command("regenerate-golden", *flags).returncode == 0
    assert command(*run).returncode == 0


def test_regenerating_changes_nothing_and_a_full_disk_loses_nothing(users_catalogue, process):
    models, flags = users_catalogue
    before = contents(models / "golden")
    assert process("regenerate-golden", *flags).returncode == 0
    assert contents(models / "golden") == before
    (models / "more.toml").write_text("[[cases]]\nhidden_size = 40\n")
    full = process(
        "regenerate-golden", *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert full.returncode == 2
    assert contents(models / "golden") == before


def test_regenerations_that_overlap_keep_each_others_goldens(users_catalogue, process):
    models, flags = users_catalogue
    (models / "more.toml").write_text("[[cases]]\nseed = [1, 2]\n")
    locations, catalogue = locate(models, models / "golden", writing=True), load_catalogue(models)

    def let_another_finish(*_):
        assert process("regenerate-golden", *flags, "-k", "seed2").returncode == 0

    regenerate(select(catalogue, "seed1"), catalogue, locations, jobs=1, progress=let_another_finish)
    assert set(read_manifest(locations.golden)) == {case.id for case in catalogue}
    verify(catalogue, locations)


def test_a_killed_regeneration_is_finished_by_the_next(users_catalogue, command):
    models, flags = users_catalogue
    (models / "more.toml").write_text(f"[[cases]]\nseed = {list(range(1, 30))}\n")
    with subprocess.Popen(
        [sys.executable, "-m", "conformance", "regenerate-golden", *flags], stdout=subprocess.DEVNULL
    ) as first:
        while first.poll() is None and len(list(models.glob("golden/*.npz"))) < 4:
            time.sleep(0.002)
        first.kill()
    assert command("regenerate-golden", *flags).returncode == 0
    assert command("run", "--runtime", "onnxruntime", "--export", "node", *flags).returncode == 0


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('cell = "rnn"\nscale = 4.0\nsteps = 300\nhidden_size = 32', "chaotic"),
        ("hiden_size = 3", "hiden_size"),
        ("cell = ", "cases.toml"),
    ],
)
def test_a_bad_case_is_refused_with_the_reason(tmp_path, command, entry, words):
    (tmp_path / "cases.toml").write_text(f"[[cases]]\n{entry}\n")
    done = command("regenerate-golden", "--models", tmp_path, "--golden", tmp_path / "golden")
    assert done.returncode != 0
    assert words in done.text
    assert not list(tmp_path.glob("golden/*.npz"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_golden_reads_back_as_numpy_wrote_it(save, tmp_path):
    table = np.arange(6.0).reshape(2, 3)
    given = {
        "c": table,
        "f": np.asfortranarray(table),
        "big": table.astype(">f4"),
        "one": np.int32(3),
        "none": table[:0],
    }
    arrays = {f"given/{name}": tensor for name, tensor in given.items()} | {"expected/Y": table, "gains": [2.0]}
    save(tmp_path / "golden.npz", **arrays)
    golden = read_stored(tmp_path / "golden.npz")
    for name, tensor in given.items():
        np.testing.assert_array_equal(golden.given[name], tensor, strict=True)
        assert golden.given[name].flags.writeable
    save(tmp_path / "pickled.npz", **arrays, extra=np.array([{}]))
    with pytest.raises(InputError, match="cannot read the golden"):
        read_stored(tmp_path / "pickled.npz")
