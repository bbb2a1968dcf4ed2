"""What a command that writes does to the files that are there already."""

import os
import stat

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from conformance.cli import main
from conformance.files.atomic import replacing
from testing.cells.by_hand import Style, written
from testing.cells.network import Network

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs modes and links")


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o775])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, mode):
    (path := tmp_path / "file").write_text("old")
    path.chmod(mode)
    (link := tmp_path / "link").symlink_to(path)
    with replacing(link) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode), link.is_symlink()) == ("new", mode, True)


@pytest.mark.parametrize("name", ["weights.data", "soft.npz", "hard.npz"])
@pytest.mark.parametrize(
    "words",
    [
        "diagnose model.bin --fix {}",
        "diagnose model.bin --json {}",
        "diagnose model.bin --html {}",
        "diagnose other.onnx --against model.bin --junit {}",
        "diagnose other.onnx --inputs x.pb --json {}",
        "diagnose other.onnx --inputs . --json {}",
        "inspect model.bin --json {}",
        "fuse model.bin {}",
        "convert model.bin {} --to pytorch",
    ],
)
def test_external_data_are_never_written_over(tmp_path, monkeypatch, words, name):
    monkeypatch.chdir(tmp_path)
    model = written(Network("zrn"), Style("loop"))
    onnx.save(model, "other.onnx")
    onnx.save(model, "model.bin", "protobuf", save_as_external_data=True, location="weights.data", size_threshold=0)
    tensor = onnx.numpy_helper.from_array(np.zeros(4, np.float32), "x")
    onnx.external_data_helper.set_external_data(tensor, "weights.data", 0, 16)
    onnx.save_tensor(tensor, "x.pb")
    (tmp_path / "soft.npz").symlink_to("weights.data")
    os.link("weights.data", "hard.npz")
    before = (tmp_path / name).read_bytes()
    done = CliRunner().invoke(main, words.format(name).split())
    assert (done.exit_code, "holds the data of one" in done.output) == (2, True), done.output
    assert (tmp_path / name).read_bytes() == before
