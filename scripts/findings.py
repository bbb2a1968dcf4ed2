"""Writes docs/findings.md, and the faults that `conformance inspect` knows.

python scripts/findings.py NAME...           run the suite there, try each fault, and write docs/findings/NAME.json
python scripts/findings.py NAME... --reuse   the same, from the report and the trials that FOLDER/NAME has already
python scripts/findings.py                   only write the page, after a change to docs/findings/notes.toml

A NAME is `cpu` or `cuda` for the default runtimes, `webgpu` for that provider of onnxruntime, `dynamo` or `keras` for
those exporters, or another runtime. The records of the others are left as they are.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from findings_dynamo import run_rows
from findings_page import write_page
from findings_records import write_record

from conformance.reports.files import write_reports
from conformance.reports.stored.reading import read_report
from conformance.runtimes.registry import ADAPTERS, DEFAULT_RUNTIMES

OPTIONS = {  # of `conformance run`, in the order of the matrix's columns
    "cpu": [],
    "cuda": ["--provider", "cuda"],
    "webgpu": ["--provider", "webgpu", "--export", "node"],
    "keras": ["--runtime", "onnxruntime", "--export", "keras"],
    **{
        name: ["--runtime", name, "--export", "node", *["--quick"] * (adapter.seconds > 0)]
        for name, adapter in ADAPTERS.items()
        if name not in DEFAULT_RUNTIMES
    },
}
NAMES = (*OPTIONS, "dynamo")


def run(name: str, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if name == "dynamo":
        write_reports(run_rows(folder), {"json": folder / "report.json"})
        return
    words = [sys.executable, "-m", "conformance", "run", *OPTIONS[name], "--json", str(folder / "report.json")]
    printed = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    (folder / "run.txt").write_bytes(printed)
    if not (folder / "report.json").exists():
        sys.exit(printed.decode(errors="replace"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--folder", type=Path, default=Path("reports/findings"), help="for reports and reproducers")
    parser.add_argument("--reuse", action="store_true", help="run only what FOLDER lacks")
    parser.add_argument("--jobs", type=int, default=1, help="how many faults to try at a time")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown names {', '.join(unknown)}; there are {', '.join(NAMES)}")
    for name in options.names:
        folder = options.folder / name
        if not (options.reuse and (folder / "report.json").exists()):
            run(name, folder)
        report = read_report(folder / "report.json")
        if report.partial:
            sys.exit(f"The run of {name} was interrupted, so nothing is recorded.")
        write_record(name, report, folder / "faults", options.jobs)
    write_page(NAMES)


if __name__ == "__main__":
    main()
