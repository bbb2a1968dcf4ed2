"""Which checks a run consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from conformance.exporters.registry import EXPORTERS
from conformance.runtimes.base import Capabilities, Target
from conformance.runtimes.registry import adapter_of
from conformance.suite.cases.base import Case
from conformance.suite.check import Check
from conformance.suite.goldens.golden_store import file_name


def checks_for(cases: Sequence[Case], targets: Sequence[Target], exports: Sequence[str], golden: Path) -> list[Check]:
    """Return a check for each case, target and export that go together. `golden` is the folder of goldens."""
    for export in exports:
        EXPORTERS.require(export)
    checks = []
    for case in cases:
        path, possible = golden / file_name(case.id), exports_of(case, exports)
        for target in targets:
            if target.tf32 and (case.traits.model or not case.traits.suits_tf32):
                continue
            if case.traits.isolates_symbolic_sizes and not adapter_of(target.runtime).shows_symbolic_sizes:
                continue
            if adapter_of(target.runtime).runs_onnx:
                checks += [Check(case, path, target, export) for export in possible]
            elif None in case.traits.exports:
                checks.append(Check(case, path, target, None))
    return checks


def exports_of(case: Case, exports: Sequence[str]) -> list[str]:
    """Return those of the exports that can express the case."""
    traits, possible = case.traits, []
    for export in exports:
        applies = EXPORTERS[export].applies
        if export in traits.exports or (
            applies and not traits.model and applies(case.features) and not traits.tests_runtime_only
        ):
            possible.append(export)
    return possible


def within_promises(checks: Sequence[Check], promises: Mapping[Target, Capabilities]) -> list[Check]:
    """Drop the checks that ask more than a runtime promises, and set the rest to the precision that it does."""
    kept = []
    for check in checks:
        case, promised = check.case, promises[check.target]
        if not all(getattr(promised, need) for need in case.traits.needs):
            continue
        if not promised.precision:
            kept.append(check)
        elif case.traits.suits_tf32 or case.traits.dtype != "float32":
            kept.append(replace(check, reduced=promised.precision))
    return kept
