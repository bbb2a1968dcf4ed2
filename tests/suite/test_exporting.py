from concurrent.futures import ThreadPoolExecutor


def test_the_cache_survives_concurrent_runs_damage_and_being_unwritable(tmp_path, command):
    def run(cache):
        arguments = ["run", "--runtime", "onnxruntime", "--export", "torchscript", "-k", "lstm-op14-f32"]
        return command(*arguments, env={"CONFORMANCE_CACHE": str(cache)}).returncode

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(run, [tmp_path] * 2)) == [0, 0]
    (entry,) = tmp_path.glob("*.zip")
    entry.write_bytes(damaged := entry.read_bytes()[:-40])
    assert run(tmp_path) == 0
    assert entry.read_bytes() != damaged
    assert run(entry / "not a folder") == 0
