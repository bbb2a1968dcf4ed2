"""The judge: the one place where a verdict is made.

Comparisons and searches gather `Evidence`, and `decide` reads it by these rules, of which the first that applies holds.

1. Some sets of changes reproduce the outputs, or the outputs agree and a fault was watched as it happened: `explained`,
   or `ambiguous` if there are several sets.
2. Nothing reproduces the outputs: `unexplained`, or `inconclusive` if a doubt says that the difference may be no fault.
3. The outputs agree, but there is any doubt at all: `inconclusive`.
4. The outputs agree: `match`, or `precision` if that takes a coarser arithmetic.

So `match` needs agreement and no doubt, and no doubt demotes a named cause. A user's `--accept` and `--tolerance` let
other verdicts pass, and change none (`DiagnoseResult.accepts`). Readings that the specification allows become agreement
beforehand (`Evidence.allowing`).

What may count as evidence is settled before this:

- A tolerance comes from the precision, the measured gain, the digits of printed outputs or simulated draws, and never
  from what a candidate leaves (`reference.tolerance`, `Trial`).
- A set of changes has to fit far better than the model without it, beyond luck, and the effect of a fitted constant has
  to be of one size in both halves of the values (`weighing.support`). A free-form fit is only ever a note.
- A guess that the outputs chose, and that could be the fault, is a doubt. So are data that could not have failed, and a
  check that was not made (`doubts`).
"""

from collections.abc import Iterable

from conformance.attribution.evidence import Evidence, causes_of
from conformance.attribution.notes import Advice, Reason
from conformance.attribution.verdicts import VERDICTS, Diagnosis, Verdict
from conformance.causes.cause import Cause


def decide(evidence: Evidence) -> Diagnosis:
    """Return the diagnosis that the evidence supports, by the rules at the top of this module."""
    verdict = _verdict(evidence)
    notes = [*(Reason(doubt.words) for doubt in evidence.doubts), *evidence.notes]
    sets: list[tuple[Cause, ...]] = []
    if verdict in ("explained", "ambiguous"):
        sets = [causes_of(changes) + evidence.seen for changes in evidence.explanations or [()]]
    else:
        notes += map(_also, evidence.seen)
    if verdict == "ambiguous" and evidence.advice:
        notes.insert(0, Advice(evidence.advice))
    return Diagnosis(
        verdict,
        causes=sets[0] if sets else (),
        alternatives=tuple(sets) if len(sets) > 1 else (),
        first_divergence=None if verdict == "match" else evidence.place,
        error=evidence.error,
        error_after=evidence.error_after if sets else None,
        tolerance=evidence.tolerance,
        precision=evidence.arithmetic if evidence.is_reproduced else None,
        notes=tuple(dict.fromkeys(notes)),
        profile=evidence.profile,
        doubts=tuple(dict.fromkeys(doubt.name for doubt in evidence.doubts)),
        turns_on_the_error=not sets and not evidence.seen and all(doubt.is_of_size for doubt in evidence.doubts),
    )


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICTS.index)


def _verdict(evidence: Evidence) -> Verdict:
    if len(evidence.explanations) > 1:
        return "ambiguous"
    if evidence.explanations or (evidence.agrees and evidence.seen):
        return "explained"
    if not evidence.agrees:
        return "inconclusive" if evidence.is_excused else "unexplained"
    if evidence.doubts:
        return "inconclusive"
    return "precision" if evidence.arithmetic else "match"


def _also(cause: Cause) -> str:
    return f'Also, at "{cause.node}": {cause.summary}' if cause.node else cause.summary
