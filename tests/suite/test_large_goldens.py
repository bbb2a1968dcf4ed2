"""Goldens that are stored as a sample, and replacing a set of goldens as one."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from conformance.errors import InputError
from conformance.suite.cases.layer import LayerCase
from conformance.suite.catalogue.locations import MANIFEST, Locations
from conformance.suite.goldens import archives, golden_store, staging
from conformance.suite.goldens.for_runs import golden_of
from conformance.suite.goldens.making import measured_golden
from conformance.suite.goldens.regenerate import differs
from conformance.suite.goldens.samples import Sample

LARGE = LayerCase(hidden_size=64, batch=16)


@pytest.fixture(scope="module")
def golden():
    return measured_golden(LARGE)


def stored(folder, name, golden):
    (folder / name).write_bytes(archives.encode(Sample.of(golden)))
    return folder / name


def test_a_sample_gives_every_element_back_whatever_the_cache_holds(golden, tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path / "cache"))
    assert LARGE.is_large
    golden_of(LARGE, stored(tmp_path, "first", golden))
    (entry,) = (tmp_path / "cache").rglob("*.npz")
    edited = archives.unpack(entry.read_bytes())
    edited["other/Y"][3, 0, 7, 11] += 1e-4
    for name, content in {"kept": entry.read_bytes(), "cut": b"PK", "edited": archives.pack(edited)}.items():
        entry.write_bytes(content)
        loaded = golden_of(LARGE, stored(tmp_path, name, golden))
        np.testing.assert_equal((loaded.given, loaded.expected), (golden.given, golden.expected))
        assert loaded.gains == golden.gains


@pytest.mark.parametrize(("part", "name"), [("expected", "Y"), ("given", "R")])
def test_a_reference_that_drifts_in_one_element_is_refused(golden, tmp_path, part, name):
    tensors = getattr(golden, part)
    moved = tensors[name].copy()
    moved.flat[1234] += 1e-4
    same_inputs = {key: moved for key, tensor in tensors.items() if tensor is tensors[name]}
    drifted = replace(golden, **{part: tensors | same_inputs})
    assert differs(Sample.of(drifted), golden)
    assert not differs(Sample.of(golden), golden)
    with pytest.raises(InputError, match=f"does not give the {name} "):
        golden_of(LARGE, stored(tmp_path, "drifted", drifted))


def as_set(cases):
    contents = {case.id: archives.encode(case.golden()) for case in cases}
    entries = {
        case.id: golden_store.ManifestEntry(golden_store.checksum(contents[case.id]), case.digest, "") for case in cases
    }
    return {f"{name}.npz": content for name, content in contents.items()}, golden_store.encode_manifest(entries)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_interruption_at_any_rename_leaves_the_old_set_whole(tmp_path, monkeypatch):
    old, new = ([LayerCase(name=name, steps=steps) for name in names] for names, steps in (("abc", 1), ("abd", 2)))
    folder, killed, rename = tmp_path / "golden", tmp_path / "killed", Path.replace
    staging.replace_set(folder, *as_set(old), [])
    before, (contents, manifest) = files(folder), as_set(new)
    for last in itertools.count():
        renames = itertools.count()

        def interrupting(source, target, last=last, renames=renames):
            if next(renames) == last:
                shutil.copytree(folder, killed)  # what SIGKILL would leave
                raise KeyboardInterrupt
            return rename(source, target)

        monkeypatch.setattr(Path, "replace", interrupting)
        try:
            staging.replace_set(folder, contents, manifest, ["c.npz"])
            break
        except KeyboardInterrupt:
            assert files(folder) == before
        golden_store.verify(old, Locations(tmp_path, killed))
        assert all(len(golden_of(case, killed / f"{case.id}.npz").given["X"]) == 1 for case in old)
        staging.tidy(killed)
        assert before.items() <= files(killed).items()
        shutil.rmtree(killed)
    assert last > len(contents)
    assert files(folder) == contents | {MANIFEST: manifest}
