"""Weights with no ONNX file, against the outputs that some implementation gave.

The layers around the recurrent ones make a chain, which is a program, judged as an ONNX model is.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from conformance.attribution import doubts
from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.limits import current_limits
from conformance.attribution.notes import Detail
from conformance.attribution.verdicts import Divergence
from conformance.causes import Change
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.locating.observed_program import ObservedProgram, as_stated_first, cases_for, judge_best
from conformance.diagnosis.locating.output_views import Views
from conformance.diagnosis.locating.wrong_shape import as_another_tensor
from conformance.diagnosis.result import DiagnoseResult
from conformance.diagnosis.weights.assumptions import assumptions_of, unused_keys
from conformance.diagnosis.weights.candidate_chains import SavedData, guessed_candidates, in_the_way, stated_candidates
from conformance.diagnosis.weights.fitting import FittedChain, fed, named_inputs
from conformance.diagnosis.weights.loaded_weights import LoadedWeights, check_usable
from conformance.diagnosis.weights.ranking import CandidateChain, could_fit_by_luck, near_with_a_common_fault
from conformance.diagnosis.weights.saving import convention_file
from conformance.errors import InputError, NotExpressibleError
from conformance.files.atomic import write_text
from conformance.files.convention_files import framework_from
from conformance.frameworks.chains.chain import Chain, Links, in_words, is_bare
from conformance.frameworks.chains.links import ChainLink, Dense, Embedding, Recurrent
from conformance.frameworks.chains.parts import plain_link
from conformance.frameworks.finding.keys import without_optimiser_state
from conformance.reference.tolerance import PRECISIONS, Precision
from conformance.wording import counted, listed

_PLAIN_TRIES = 4  # of the likeliest chains, that are compared as they stand before any is searched
_MOST_RIVALS = 6  # that are searched briefly
_RIVAL_MULTIPLICATIONS = 1e8  # in one run of each of those together. Beyond that, a brief search is not brief
_LINK_MICROSECONDS = 20  # of one link in a run, for the search's count of its work
_BRIEF_SHARE = 0.05  # of the budget: enough for a single fault
_RUNNER_UP_SHARE = 0.2  # enough for most pairs


def diagnose_weights(
    weights: LoadedWeights,
    inputs: NamedArrays,
    outputs: NamedArrays,
    batch_first: bool | None,
    save_convention: Path | None = None,
) -> DiagnoseResult:
    """Find the chain that these weights make, and judge the outputs against it."""
    inputs = named_inputs(inputs)
    X = inputs.arrays["X"]
    if weights.framework.naming == "flat" and X.ndim == 3:
        weights = replace(weights, options={"input_size": X.shape[2], **weights.options})
    job = _Job(weights, inputs, SavedData(inputs.arrays, outputs, batch_first))
    try:
        fit, found = job.answer()
    except InputError:
        if other := job.as_other_tensors():
            return DiagnoseResult(decide(other))
        raise
    found = as_stated_first(found, job.contradicts)
    result = DiagnoseResult(decide(job.reported(fit, found)))
    if save_convention is None:
        return result
    try:
        write_text(save_convention, job.convention(fit, found))
    except NotExpressibleError as error:
        return replace(result, repair=f"No convention was saved: {error}.")
    return replace(
        result, repair=f"Wrote {save_convention}. With that file as --convention, these weights give the outputs."
    )


def reproducing(weights: LoadedWeights, inputs: NamedArrays, outputs: NamedArrays, batch_first: bool) -> Links | None:
    """The chain that gives these outputs as it stands, if there is one."""
    job = _Job(weights, inputs, SavedData(inputs.arrays, outputs, batch_first))
    for candidate in guessed_candidates(weights, job.data)[:_PLAIN_TRIES]:
        if candidate.is_near and job.judged(candidate.to_judge, 0.0).agrees:
            return candidate.fit.links
    return None


@dataclass(frozen=True, eq=False)
class _Job:
    weights: LoadedWeights
    inputs: NamedArrays
    data: SavedData

    def answer(self) -> tuple[FittedChain, Evidence]:
        """Return the chain that accounts best for the outputs, and its evidence."""
        if (stated := self.weights.parts.stated) is not None:
            return self._best_of(stated_candidates(self.weights, stated, self.data))
        candidates = guessed_candidates(self.weights, self.data)
        fit, found = self._best_of(candidates)
        if found.agrees and could_fit_by_luck(fit, candidates, found.tolerance or 0.0):
            return fit, found.doubting(doubts.GUESSED_LAYERS)
        return fit, found

    def _best_of(self, candidates: list[CandidateChain]) -> tuple[FittedChain, Evidence]:
        """Choose the chain by the beginning of the data, and give the evidence on all of them.

        A chain that gives the outputs as it stands is taken at once. Otherwise the likeliest few share one budget.
        """
        if len(candidates) > 1:
            # Where some chains come near as they stand, a fault is not looked for in those that do not.
            near = [candidate for candidate in candidates[:_PLAIN_TRIES] if candidate.is_near]
            for fit in [candidate.to_judge for candidate in near if len(near) > 1]:
                if self.judged(fit.beginning, 0.0).is_exact:
                    return fit, self.judged(fit, 1.0)
            candidates = near or candidates
        return self._searched(candidates)

    def _searched(self, candidates: list[CandidateChain]) -> tuple[FittedChain, Evidence]:
        """Return the first chain that a search reproduces the outputs with, or else the likeliest.

        The likeliest is searched briefly. A chain that a common fault brings near then gets the rest of the budget.
        If there is none, some rivals are searched briefly, the likeliest at length, and the runner-up a little more.
        A large model can afford only one search.
        """
        likeliest, *rivals = [candidate.to_judge for candidate in _affordable(candidates)]
        if not rivals:
            fit = _only_one_to_search(candidates).to_judge
            return fit, self.judged(fit, 1.0)
        share = 1 - _BRIEF_SHARE
        if found := self._if_reproduced(likeliest, _BRIEF_SHARE, share):
            return likeliest, found
        if not current_limits().is_over() and (promising := near_with_a_common_fault(candidates)):
            return promising.to_judge, self.judged(promising.to_judge, share)
        for rival in rivals:
            share -= _BRIEF_SHARE
            if found := self._if_reproduced(rival, _BRIEF_SHARE, share):
                return rival, found
        found = self.judged(likeliest, (share - _RUNNER_UP_SHARE))
        if not found.is_reproduced and (other := self._if_reproduced(rivals[0], _RUNNER_UP_SHARE, _RUNNER_UP_SHARE)):
            return rivals[0], other
        return likeliest, found

    def _if_reproduced(self, fit: FittedChain, share: float, final_share: float) -> Evidence | None:
        """Return the evidence on all of the data, if this share of the budget reproduces its beginning."""
        if current_limits().is_over():
            return None
        found = self.judged(fit.beginning, share)
        if not found.is_reproduced:
            return None
        return found if fit.beginning is fit and found.explanations else self.judged(fit, final_share)

    def contradicts(self, change: Change) -> bool:
        """Whether the user has said otherwise."""
        stated = {
            ("call", "batch_is_time"): self.data.batch_first is not None,
            ("equations", "reset_after"): "reset_after" in self.weights.options,
        }
        if change.kind == "activation":
            return "activations" in self.weights.options
        return any(stated.get((part, name)) for part, name, _ in change.settings)

    def as_other_tensors(self) -> Evidence | None:
        """Return which tensor of the recurrent layers an output is, if its shape fits no chain."""
        outputs, stacks = self.data.outputs, self.weights.parts.stacks
        if len(stacks) != 1:
            return None
        order = self.weights.unpacked.batch_first if self.data.batch_first is None else self.data.batch_first
        try:
            chain = fed(tuple(stacks[0]), self.inputs.arrays, order)
        except InputError:
            return None
        precision = _precision([self.inputs], outputs)
        names = [key for key in outputs.arrays if key not in self.inputs.arrays]
        if len(names) != 1:
            return None
        named = outputs.renamed({names[0] or "the output": names[0]})
        return as_another_tensor(names[0] or "the output", "that of Y or of a state", named, chain, precision)

    def judged(self, fit: FittedChain, budget: float) -> Evidence:
        file, keys = self.weights.file, self.weights.keys_used_by(fit.links)
        stored = NamedArrays(file.arrays, file.resolution).renamed({key: key for key in keys})
        check_usable(stored.arrays)
        precision = _precision([stored, self.inputs], fit.observed)
        perturbed = self._perturbed(fit, stored, precision)
        overhead = _LINK_MICROSECONDS * len(fit.links)
        case = ObservedProgram(fit.chain, Views.of(fit.chain), fit.observed, precision, perturbed, overhead, budget)
        return judge_best(cases_for(case, fit.ways))[1]

    def _perturbed(self, fit: FittedChain, stored: NamedArrays, precision: Precision) -> list[Chain]:
        """The chain with its printed weights and inputs moved within their last digit."""
        moved_weights, moved_inputs = stored.perturbed(precision.unit), self.inputs.perturbed(precision.unit)
        chains = []
        for at in range(max(len(moved_weights), len(moved_inputs))):
            links, inputs = fit.links, self.inputs.arrays
            if moved_weights:
                links = _with_weights(links, self.weights.with_arrays(self.weights.file.arrays | moved_weights[at]))
            if moved_inputs:
                inputs = moved_inputs[at]
            chain = fed(links, inputs, fit.batch_first)
            chains.append(replace(chain, X=chain.X[: len(fit.chain.X)]))
        return chains

    def reported(self, fit: FittedChain, found: Evidence) -> Evidence:
        """Return the evidence with what the chain takes for granted."""
        weights = self.weights
        obstacles = "" if found.is_reproduced or found.is_excused else in_the_way(weights)
        if obstacles and (weights.parts.stated or not is_bare(fit.links)):
            raise InputError(f"the outputs are not those of {in_words(fit.links)}. {obstacles}")

        notes = [*weights.unpacked.notes, *self._of_the_chain(fit, found)]
        if obstacles:
            notes.append(obstacles)
        if self.data.batch_first is None:
            found = self._with_the_axes_unstated(fit, found)
        if not is_bare(fit.links):  # a chain takes no output beside its last
            found = replace(found, notes=tuple(note for note in found.notes if note != doubts.SAVE_MORE))
        assumptions = assumptions_of(weights, fit.links)
        if not assumptions and (unused := unused_keys(weights, fit.links)):
            notes.append(f"Unused weights: {listed(without_optimiser_state(unused))}.")
        return found.doubting(*assumptions).noting(*notes)

    def _with_the_axes_unstated(self, fit: FittedChain, found: Evidence) -> Evidence:
        """Say how X was read. Weights that are usually time first, as torch's are, may as well be batch first."""
        order, flag = ("batch", "--time-first") if fit.batch_first else ("time", "--batch-first")
        if fit.batch_first != self.weights.unpacked.batch_first:
            return found.noting(f"X is read as {order} first, which the other shapes call for.")
        nodes = {link.name for link in fit.links if isinstance(link, Recurrent)}
        rests = [
            tuple(change for change in changes if change.label != "batch-is-time" or {*change.nodes} != nodes)
            for changes in found.explanations
        ]
        are_swapped = [len(rest) < len(changes) for rest, changes in zip(rests, found.explanations, strict=True)]
        if are_swapped and all(are_swapped) and not fit.batch_first:
            return found.explained_by(rests, found.error_after).as_agreement_if_empty().doubting(doubts.BATCH_FIRST)
        steps, rows = fit.chain.X.shape[:2]
        if any(are_swapped) or (rows > 1 and not fit.batch_first):
            sizes = f"{counted(steps, 'step')} of {counted(rows, 'row')}"
            note = f"X is read as {order} first: {sizes}. Weights do not record that; if it is wrong, pass {flag}."
            return replace(found, notes=(note, *found.notes)) if found.is_reproduced else found.noting(note)
        return found

    def _of_the_chain(self, fit: FittedChain, found: Evidence) -> list[str]:
        parts = self.weights.parts
        notes: list[str] = []
        if parts.stated is not None and not is_bare(parts.stated):
            if fit.links == parts.stated:
                notes.append(Detail(f"The layers, as the file states them: {in_words(fit.links)}."))
            else:
                notes.append(f"The outputs fit only this part of the model: {in_words(fit.links)}.")
        elif parts.stated is None and (not is_bare(fit.links) or len(parts.stacks) > 1):
            notes.append(f"The layers are taken to be: {in_words(fit.links)}.")
            if found.is_reproduced:
                notes.append(
                    "Weights do not record activations, skip connections or pooling. Those above were chosen to "
                    "fit the outputs, so check them against your model: a port that forgot one would fit too."
                )
            else:
                notes.append(
                    "The file does not say how its layers are connected, and this is only the likeliest way. Give "
                    "the recurrent layers' own input and output (choose them with --module), or diagnose the "
                    "model's ONNX export."
                )
        states = [key for role, key in parts.state_keys.items() if role not in self.inputs.arrays]
        return notes + [f"The layers start from the file's {key}." for key in states]

    def convention(self, fit: FittedChain, found: Evidence) -> str:
        if not found.is_reproduced:
            raise NotExpressibleError("none was found")
        text = convention_file(self.weights, found.changes, fit.batch_first)
        options = {
            name: value for name, value in self.weights.options.items() if name not in ("reset_after", "activations")
        }
        try:
            again = LoadedWeights(
                self.weights.file, framework_from(tomllib.loads(text), "the saved convention"), options
            )
            links = _with_weights(fit.links, again)
        except (InputError, KeyError) as error:
            raise NotExpressibleError(f"the arrays do not fit it: {error}") from error
        refitted = replace(fit, links=links, chain=fed(links, self.inputs.arrays, fit.batch_first))
        if not replace(self, weights=again).judged(refitted, _BRIEF_SHARE).agrees:
            raise NotExpressibleError("no one convention for all layers and directions gives these outputs")
        return text


def _affordable(candidates: list[CandidateChain]) -> list[CandidateChain]:
    """Return as many of the likeliest candidates as can be searched. `--thorough` lifts the limit on their size."""
    rivals = candidates[:_MOST_RIVALS]
    if current_limits().thorough:
        return rivals
    totals = accumulate(rival.fit.beginning.chain.multiplications for rival in rivals)
    return [rival for rival, total in zip(rivals, totals, strict=True) if total <= _RIVAL_MULTIPLICATIONS] or rivals[:1]


def _only_one_to_search(candidates: list[CandidateChain]) -> CandidateChain:
    """Return the chain that a common fault brings near, or else the likeliest. Tell of the difference first."""
    likeliest, search_limits = candidates[0], current_limits()
    if len(candidates) == 1 or likeliest.is_near:
        return likeliest
    if search_limits.listener:
        search_limits.listener(Divergence(next(iter(likeliest.fit.ways)), f"the rms error is {likeliest.distance:.1e}"))
        search_limits.listener = None
    return near_with_a_common_fault(candidates) or likeliest


def _with_weights(links: Links, weights: LoadedWeights) -> Links:
    """The same chain, from another reading of the same keys."""
    layers = {link.name: link.layer for link in weights.parts.recurrent}
    plain = {tuple(layer.keys): layer for layer in weights.parts.plain}
    result: list[ChainLink] = []
    for link in links:
        if isinstance(link, Recurrent):
            link = replace(link, layer=layers[link.name])
        elif isinstance(link, Dense | Embedding):
            link = replace(plain_link(plain[link.keys], isinstance(link, Embedding)), name=link.name)
        result.append(link)
    return tuple(result)


def _precision(sources: Sequence[NamedArrays], outputs: NamedArrays) -> Precision:
    """The coarsest type in sight. Float64 counts only where the outputs need it: text and casts also give that type."""
    types = {array.dtype.name for given in (*sources, outputs) for array in given.arrays.values()}
    with np.errstate(over="ignore"):
        single = all(np.array_equal(array, array.astype(np.float32)) for array in outputs.arrays.values())
    if single or outputs.resolution:
        types.add("float32")
    return PRECISIONS[next((name for name in ("bfloat16", "float16", "float32") if name in types), "float64")]
