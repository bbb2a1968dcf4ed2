"""TorchScript archives are read as checkpoints, and nothing in them runs."""

import zipfile

import numpy as np
import pytest
import torch

import conformance
from conformance.errors import InputError
from conformance.files.tensors import read_tensors

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.memory = torch.nn.LSTM(3, 4, 2)
        self.heads = torch.nn.ModuleDict({"actor": torch.nn.Linear(4, 2)})
        self.heads["actor"].weight = torch.nn.Parameter(torch.randn(5, 2)[1:].T)  # a view, with an offset and strides

    def forward(self, x):
        return self.heads["actor"](self.memory(x)[0])


X = torch.randn(6, 2, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("scripted", [False, True])
def test_tensors_are_those_of_the_state_dict(tmp_path, scripted):
    model, path = Policy().eval(), tmp_path / "policy.jit"
    (torch.jit.script(model) if scripted else torch.jit.trace(model, X)).save(path)
    arrays = read_tensors(path).arrays
    assert list(arrays) == list(model.state_dict())
    for name, tensor in model.state_dict().items():
        np.testing.assert_array_equal(arrays[name], tensor.numpy(), strict=True)
    assert conformance.diagnose(path, inputs=X.numpy(), outputs=model(X).detach().numpy()).verdict == "match"


def test_a_frozen_model_is_refused(tmp_path):
    torch.jit.freeze(torch.jit.trace(Policy().eval(), X)).save(tmp_path / "a.pt")
    with pytest.raises(InputError, match="frozen"):
        read_tensors(tmp_path / "a.pt")


def archive(path, pickled, data=b""):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in {"data.pkl": pickled, "constants.pkl": b"\x80\x02).", "data/0": data}.items():
            file.writestr(f"m/{name}", content)
    return path


def test_nothing_that_the_file_names_is_called(tmp_path):
    folder = tmp_path / "made"
    with pytest.raises(InputError, match="no arrays"):
        read_tensors(archive(tmp_path / "a.pt", f"cos\nmkdir\n(V{folder}\ntR.".encode()))
    assert not folder.exists()


@pytest.mark.parametrize(
    ("size", "stride", "words"), [(5, 1, "damaged"), (2, -1, "damaged"), (2**40, 0, "over the limit")]
)
def test_a_tensor_stays_inside_its_storage(tmp_path, size, stride, words):
    pickled = (
        f"ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nFloatStorage\nV0\ntQI0\n(I{size}\nt(I{stride}\nttR."
    )
    with pytest.raises(InputError, match=words):
        read_tensors(archive(tmp_path / "a.pt", pickled.encode(), bytes(16)))
