"""The public files. Each is downloaded once into a folder, and checked against its SHA-256."""

import hashlib
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path
from typing import NamedTuple


class Wheel(NamedTuple):
    requirement: str

    def read(self, name):
        with tempfile.TemporaryDirectory() as folder:
            download = ["pip", "download", "-q", "--no-deps", "--only-binary=:all:", "-d", folder, self.requirement]
            subprocess.run([sys.executable, "-m", *download], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                return wheel.read(name)


class Repository(NamedTuple):
    name: str
    commit: str

    def read(self, name):
        path = name.partition("/")[2]
        address = f"https://raw.githubusercontent.com/{self.name}/{self.commit}/{path}"
        with urllib.request.urlopen(address, timeout=60) as response:
            return response.read()


class Hub(NamedTuple):
    folder: str

    def read(self, name):
        owner, model, folder = self.folder.split("/")
        address = f"https://huggingface.co/{owner}/{model}/resolve/main/{folder}/{name.partition('/')[2]}"
        with urllib.request.urlopen(address, timeout=60) as response:
            return response.read()


# By the first part of a file's name.
SOURCES = {
    "silero_vad": Wheel("silero-vad==6.2.3"),
    "ddddocr": Wheel("ddddocr==1.6.1"),
    "g2p_en": Wheel("g2p-en==2.1.0"),
    "DTLN": Repository("breizhn/DTLN", "1de1f15a8b5b7e1c44905618ff2ef70ca8277fbc"),
    "amp": Repository("Alec-Wright/Automated-GuitarAmpModelling", "e3146386b0fd0b562bc393231be3a5938cf9feac"),
    "gtcrn": Repository("Xiaobin-Rong/gtcrn", "3862c44808dca492ea5a8a145d2dc2a1028d08c8"),
    "pyannote": Hub("onnx-community/pyannote-segmentation-3.0/onnx"),
    "resemblyzer": Wheel("Resemblyzer==0.1.4"),
}
DIGESTS = {
    "silero_vad/data/silero_vad_16k_sequence.onnx": "9ccdacc4719d8aa7e45a77536bfabec45a03ba1f2fad5e241ab4060b24238a85",
    "ddddocr/common.onnx": "33b5cd351ee94e73a6bf8fa18c415ed8b819b3ffd342e267c30d8ad8334e34e8",
    "g2p_en/checkpoint20.npz": "b8af35e4596d8dd5836dfd3fe9b2ba4f97b9c311efe8879544cbcfcbd566d8c6",
    "DTLN/pretrained_model/model.h5": "b6e9ecb8140f51e8ffb373884b62e186dc166e97995fa7eea3fffcc6ef30d55d",
    "DTLN/pretrained_model/model_1.onnx": "22b91cae3855e5a0620e66a917ca6c82c58db0e842c770f58d86751c5e8d4ae3",
    "amp/Results/ht1-ht11/model_best.json": "f22c86e6b0b26198eeb9eb58ba4a7430cb387986dd8f33c18b6a0e9436b0961a",
    "amp/Results/muff-muff4/model_best.json": "34c9f68c23bb7960118e92556f5113c422d26e473b2281547dc7dd863dd4dbbb",
    "DTLN/pretrained_model/DTLN_norm_500h.h5": ("378c209ad3f4dedffb185b542169a51472361a23492c13b377feb2485a2a1bb3"),
    "amp/Results/ht1-ht14/model_best.json": ("ecbf40bc9410e248615f5ad0fc0e697276882f19f93fb91cc7d9d11c9a9c1dc3"),
    "amp/Results/muff-muff2/model_best.json": ("f57e12b19a8a5df8e827f9c8fde9026f05c943cef42540a86335c81df63b2946"),
    "gtcrn/stream/onnx_models/gtcrn_simple.onnx": ("b4718df6228e7bdf1a8a435cf98f838636eb2fd331acabf86ba87c5192ebcb87"),
    "gtcrn/test_wavs/mix.wav": "8d47e1d03eeb457c2549be79c8ec33a349ccd79f21c3add05f946f8f760c5a99",
    "pyannote/model.onnx": "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
    "resemblyzer/pretrained.pt": "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e",
}


def fetched(folder, name):
    path = Path(folder) / name
    data = path.read_bytes() if path.exists() else SOURCES[name.partition("/")[0]].read(name)
    if hashlib.sha256(data).hexdigest() != DIGESTS[name]:
        sys.exit(f"{path} is not the file that this benchmark was written for")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return path
