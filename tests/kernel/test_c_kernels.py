"""`run --kernel`, and the same kernel on a board."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import conformance

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
CELLS = Path(__file__).with_name("cells.c")
NAIVE_TANH = "-DTANH=(1-expf(-2*x))/(1+expf(-2*x))"
NAIVE_SIGMOID = "-DSIGMOID=expf(x)/(1+expf(x))"


def said(done):
    return " ".join(done.text.split())


def test_a_sound_kernel_passes_and_is_not_credited_with_our_loops():
    report = conformance.run(kernel=CELLS, where="hidden_size<=5,steps<=6", jobs=1)
    assert report.conforms
    passed = [report.features[result.case] for result in report.results if result.status == "pass"]
    assert {keys["family"] for keys in passed} == {"forward", "step"}
    assert len({keys["cell"] for keys in passed}) == 4
    assert all(any(keys[option] for keys in passed) for option in ("clipped", "peepholes", "coupled"))
    ours = {(keys["direction"], keys["lengths"], keys["layers"], keys["layout"]) for keys in report.features.values()}
    assert ours == {("forward", "none", 1, 0)}


@pytest.mark.parametrize(
    ("flags", "convention", "cases", "message"),
    [
        ("-DKERAS -DLSTM_ORDER", "keras", "step-lstm", "Read the gates in the order input, forget, candidate, output"),
        ("-DIN_PLACE", "onnx", "gru-after-op14-f32", "Write the new h to a second buffer"),
        ("-DONE_BIAS", "onnx", "lstm-op14-f32", "The recurrent bias Rb is dropped"),
        (NAIVE_SIGMOID, "onnx", "gru-before-h19-preact200-op14-f32", "The sigmoid overflows"),
        ("-DUNIT_WIDTH=4", "onnx", "rnn-t3n2", "wrong when a size is not a multiple of 4 (hidden_size)"),
        ("-DOVERRUN", "onnx", "rnn-op14-f32", "the kernel writes past the end of h"),
    ],
)
def test_each_bug_gets_a_message_that_leads_to_its_line(flags, convention, cases, message, command):
    arguments = ["--kernel", CELLS, "--convention", convention, "-k", cases, "--no-boundaries", "-j", 1]
    done = command("run", *arguments, env={"CFLAGS": flags})
    assert done.returncode == 1
    assert message in said(done)
    assert done.text.count("Rerun:") == 1
    assert shlex.split(done.text.partition("Rerun:")[2].splitlines()[0])[:2] == [f"CFLAGS={flags}", "conformance"]


def test_a_crash_costs_one_result(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-DABORT_ABOVE=16")
    report = conformance.run(kernel=CELLS, pattern="rnn-t3n2i4h17 or rnn-t3n2i4h16", boundaries=False, jobs=1)
    assert [result.status for result in report.results] == ["crash", "pass"]


def test_the_reproducer_fails_until_the_kernel_is_mended(tmp_path, command):
    source = tmp_path / "mine.c"
    source.write_text(f"#define ONE_BIAS\n{CELLS.read_text()}")
    done = command("run", "--kernel", source, "-k", "lstm-op14-f32", "--reproducers", tmp_path / "bugs", "-j", 1)
    assert "Affects even the simplest models" in said(done)
    (script,) = tmp_path.glob("bugs/*/reproduce.py")
    assert "WRONG" in subprocess.run([sys.executable, script], capture_output=True, text=True).stdout
    source.write_text(CELLS.read_text())
    subprocess.run([sys.executable, script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("code", "variables", "status", "message"),
    [
        ("int f(void) { return }", {}, 2, "mine.c:1:"),
        ("int f(void) { return 0; }", {}, 2, "define conformance_accepts and conformance_step"),
        ("", {"CC": "no-such-cc"}, 3, "needs a C compiler"),
    ],
)
def test_a_kernel_that_cannot_be_built_is_refused(code, variables, status, message, tmp_path, command):
    (tmp_path / "mine.c").write_text(code)
    done = command("run", "--kernel", "mine.c", "-k", "rnn-op14-f32", cwd=tmp_path, env=variables)
    assert done.returncode == status
    assert message in said(done)


@pytest.fixture(scope="module")
def printed(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("board")
    assert "did not fit" not in command("export", folder, "--board").text
    subprocess.run(["cc", "-Os", "-c", "-std=c99", "-Wall", "-Werror", "main.c"], cwd=folder, check=True)

    def printout(*flags):
        subprocess.run(["cc", *flags, "-I.", "main.o", CELLS, "-lm", "-o", "firmware"], cwd=folder, check=True)
        return subprocess.run([folder / "firmware"], capture_output=True, text=True, check=True).stdout

    printout.folder = folder
    return printout


@pytest.fixture
def judged(tmp_path, command):
    def judge(log, *arguments, encoding="latin-1"):
        (tmp_path / "serial.log").write_bytes(log.encode(encoding))
        return command("run", "--outputs", "serial.log", "-j", 1, *arguments, cwd=tmp_path)

    return judge


@pytest.mark.skipif(not shutil.which("size"), reason="no binutils")
def test_the_default_vectors_fit_in_256_kb(printed):
    printed()
    sizes = subprocess.run(["size", printed.folder / "firmware"], capture_output=True, text=True, check=True).stdout
    assert int(sizes.splitlines()[1].split()[3]) < 256_000


def test_a_log_is_read_as_a_terminal_saves_it_and_only_the_last_run_counts(printed, judged, tmp_path):
    lines = [*printed("-DONE_BIAS").splitlines()[:40], "\xff\0rst:0x1 (POWERON_RESET)", *printed().splitlines()]
    log = "".join(f"12:00:01.250 -> \x1b[0m{line}\r\n" for line in lines)
    assert judged(log, "--json", "report.json").returncode == 0
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    assert len(results) > 80
    assert {result["status"] for result in results} == {"pass"}


def test_a_damaged_or_short_log_is_neither_a_pass_nor_a_wrong_result(printed, judged):
    lines = printed().splitlines()[:100]
    lines[3] = lines[3][:12] + "01"[lines[3][12] == "0"] + lines[3][13:]
    done = judged("\n".join(lines)[:-9], encoding="utf-16")
    assert done.returncode == 2
    assert "damaged lines, first in case 1" in said(done)
    assert "stops in case 4 (lstm-op14-f32)" in said(done)
    assert "wrong" not in done.text
    assert "baud rate" in said(judged("\xfe\x80 boot"))


@pytest.mark.parametrize(
    ("flags", "cases", "message"),
    [
        (["-DINPUT_WIDTH=8"], "rnn", "wrong when a size is not a multiple of 8 (input_size)"),
        ([NAIVE_TANH], "lstm and (preact or cell)", "The tanh overflows"),
        ([NAIVE_TANH, NAIVE_SIGMOID], "lstm and preact", "Both tanh and the sigmoid overflow"),
    ],
)
def test_bugs_are_named_from_a_printout(flags, cases, message, printed, judged, tmp_path):
    done = judged(printed(*flags), "-k", cases, "--json", "report.json")
    assert message in said(done)
    assert message in (tmp_path / "report.json").read_text()
    assert done.text.count("Rerun:") == 1
