"""The chains that the shapes of the data allow, the likeliest first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.weights.fitting import FittedChain, fitted
from conformance.diagnosis.weights.loaded_weights import LoadedWeights
from conformance.diagnosis.weights.ranking import CandidateChain, SharedRuns
from conformance.errors import InputError
from conformance.frameworks.chains import guessing
from conformance.frameworks.chains.chain import Links, is_bare, output_shapes
from conformance.frameworks.chains.links import Obstacle, Recurrent, SkipStart
from conformance.reference.layer import Tensors
from conformance.wording import listed

_MOST_ORDERS = 24  # that are completed with activations; all the orders of four square layers
_AS_NEAR = 3.0  # a plainer chain that is within this factor of the nearest goes first


@dataclass(frozen=True, eq=False)
class SavedData:
    """The inputs and outputs that a user has saved, and their order of batch and time if it was stated."""

    inputs: Tensors
    outputs: NamedArrays
    batch_first: bool | None

    def fitting(self, chains: Iterable[Links], usual: bool) -> tuple[list[FittedChain], list[InputError]]:
        fits, refusals = [], []
        for links in chains:
            try:
                fit = fitted(links, self.inputs, self.outputs, self.batch_first, usual)
                next(fit.chain())  # up to the first recurrent layer, since an embedding may refuse the ids
                fits.append(fit)
            except InputError as error:
                refusals.append(error)
        return fits, refusals


def stated_candidates(weights: LoadedWeights, stated: Links, data: SavedData) -> list[CandidateChain]:
    """The longest stretch of the stated chain that the data fit, and then the recurrent layers alone if they do too."""
    places = [at for at, link in enumerate(stated) if isinstance(link, Recurrent)]
    first, end = places[0], places[-1] + 1
    stretches = [stated[start:stop] for stop in range(len(stated), end - 1, -1) for start in range(first + 1)]
    stretches = [links for links in stretches if not any(isinstance(link, Obstacle) for link in links)]
    fits, refusals = data.fitting(stretches, weights.unpacked.batch_first)
    if not fits:
        raise refusal(weights, refusals[:1])
    best = max(fits, key=lambda fit: "Y" in fit.ways)
    bare, runs = [fit for fit in fits if fit.links == stated[first:end] and fit is not best], SharedRuns()
    return [CandidateChain(fit, runs) for fit in (best, *bare)]


def guessed_candidates(weights: LoadedWeights, data: SavedData) -> list[CandidateChain]:
    """Return the chains that the weights could make and the shapes allow, the likeliest first."""
    usual = weights.unpacked.batch_first
    orders = guessing.orders(weights.parts, list(weights.file.arrays))
    if not orders:
        starts = listed([stack[0].name for stack in weights.parts.stacks])
        raise InputError(
            f"the weights hold separate layers ({starts}); choose with --module, once for each in turn. "
            + in_the_way(weights)
        )
    fits, refusals = data.fitting((links for order in orders for links in guessing.with_heads(order)), usual)
    fits = [fit for fit in fits if guessing.could_give(fit.links, fit.Y)]
    # The other order of batch and time is for shapes that rule the usual one out, not for outputs that suit it better.
    in_usual_order = {_layers_of(fit) for fit in fits if fit.batch_first == usual}
    fits = [fit for fit in fits if fit.batch_first == usual or _layers_of(fit) not in in_usual_order]
    if candidates := _likeliest_first(fits[:_MOST_ORDERS], data, weights.parts.skips):
        return candidates
    raise refusal(weights, data.fitting([max(orders, key=len)], usual)[1] or refusals)


def _layers_of(fit: FittedChain) -> frozenset[str]:
    return frozenset(link.name for link in fit.links if link.keys)


def refusal(weights: LoadedWeights, errors: list[InputError]) -> InputError:
    reasons = [f"{error}." for error in errors[:1]]
    return InputError(" ".join([*reasons, in_the_way(weights)]).strip())


def in_the_way(weights: LoadedWeights) -> str:
    """The layers that are not computed here, and how to diagnose the model all the same. Empty if there are none."""
    parts = weights.parts
    if parts.stated is None:
        names = parts.other_layers
    else:
        names = [str(link) for link in parts.stated if isinstance(link, Obstacle)]
    if not names:
        return ""
    export = "export the model to ONNX"
    if weights.framework.naming == "keras" or weights.framework.name == "rtneural":
        export = 'export the Keras model with model.export("model.onnx", format="onnx")'
    elif weights.framework.name == "pytorch":
        export = 'export the model with torch.onnx.export(model, (x,), "model.onnx", dynamo=False)'
    return (
        f"Only embeddings, dense layers, activations and skip connections are computed around the recurrent layers, so "
        f"these are in the way: {listed(names)}. Give the recurrent layers' own input and output, or {export} and "
        "diagnose that."
    )


def _likeliest_first(fits: list[FittedChain], data: SavedData, skips: bool | None) -> list[CandidateChain]:
    """Complete each fit in every usual way, and rank the results.

    A fault can bring a wrong chain nearer than the right one, so nearness alone does not decide. First comes the
    plainest of those that are about as near as any, then the recurrent layers alone, the nearest, and the plainest
    of the longest. The rest follow by nearness, without those that compute just what an earlier one does.
    """
    runs = SharedRuns()
    if len(fits) == 1 and is_bare(fits[0].links):
        return [CandidateChain(fits[0], runs)]
    distances: dict[CandidateChain, float] = {}
    for fit in fits:
        for candidate, distance in _completed(fit, data, skips, runs):
            distances[candidate] = distance
            if runs.is_spent:
                break  # each further fit still gets its plainest completion
    if not distances:
        return []
    ranked = sorted(distances, key=distances.__getitem__)
    about_as_near = [candidate for candidate in distances if distances[candidate] <= _AS_NEAR * distances[ranked[0]]]
    ending = guessing.telling_ending(about_as_near[0].fit.Y)
    bare = [candidate for candidate in distances if is_bare(candidate.fit.links)]
    longest = [candidate for candidate in distances if candidate not in bare][:1]
    plainest = min(about_as_near, key=lambda candidate: _guesswork(candidate.fit.links, ending))
    distinct: dict[float, CandidateChain] = {}
    for candidate in (plainest, *bare, ranked[0], *longest, *ranked):
        distinct.setdefault(candidate.distance, candidate)
    return list(distinct.values())


def _guesswork(links: Links, ending: Links) -> tuple[bool, int, int]:
    """Return a key that puts first the `ending` that the outputs show, then most weights, then fewest guesses."""
    lacks_ending = bool(ending) and links[-len(ending) :] != ending
    weighted = sum(bool(link.keys) for link in links)
    return lacks_ending, -weighted, sum(not link.keys and not isinstance(link, SkipStart) for link in links)


def _completed(
    fit: FittedChain, data: SavedData, skips: bool | None, runs: SharedRuns
) -> Iterator[tuple[CandidateChain, float]]:
    """Yield each completion with its distance. The user may have left out --batch-first, so the nearer order counts."""
    others = []
    if data.batch_first is None and fit.chain.X.shape[1] > 1:
        others = replace(data, batch_first=not fit.batch_first).fitting([fit.links], fit.batch_first)[0]
    others = [other for other in others if other.ways.keys() == fit.ways.keys()]
    for links in guessing.completions(fit.links, fit.Y, skips):
        if output_shapes(links, *fit.chain.X.shape[:2]):
            orders = [CandidateChain(order.with_links(links), runs) for order in (fit, *others)]
            yield orders[0], min(candidate.distance for candidate in orders)
