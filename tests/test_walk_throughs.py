"""Each walk-through's commands run as written, and print what it shows. `...` stands for lines that are left out."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
VARYING = re.compile(r"\d+(\.\d+)+(\+\w+|e[-+]\d+)?|\de[-+]\d+|\d+(?= s\b)")  # errors, versions and times


def steps_of(text):
    """Return each command of the console blocks, with the output that is shown under it."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", blocks, re.MULTILINE)


def prepare(folder, text):
    for example in [*(ROOT / "examples/nightly").glob("*.py"), ROOT / "examples/c_gru/gru.c"]:
        shutil.copy(example, folder)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(code)


def masked(text):
    return " ".join(VARYING.sub("0", text).split())


@pytest.mark.parametrize("page", ["ci", "kernels", "port", "releases"])
def test_the_output_is_the_real_one(page, tmp_path, command):
    text = (ROOT / f"docs/{page}.md").read_text()
    if page == "kernels" and not shutil.which("cc"):
        pytest.skip("no C compiler")
    prepare(tmp_path, text)
    assert steps_of(text)
    for line, shown in steps_of(text):
        words = shlex.split(line)
        variables = dict([words.pop(0).split("=", 1)]) if "=" in words[0] else {}
        program, *arguments = words
        if program == "python":
            subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True, capture_output=True)
            continue
        if program != "conformance":
            subprocess.run(line, shell=True, cwd=tmp_path, check=True)
            continue
        done = command(*arguments, cwd=tmp_path, env=variables)
        if "the package index cannot be reached" in done.text:
            pytest.skip(done.text)
        pattern = ".*".join(re.escape(masked(part)) for part in re.split(r"(?m)^ *\.\.\.$", shown))
        assert re.fullmatch(pattern, masked(done.stdout)), f"$ {line}\n{done.text}"
