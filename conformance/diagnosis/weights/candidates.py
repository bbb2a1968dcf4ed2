"""The chains that the shapes of the data allow, the likeliest first."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from conformance.diagnosis.arrays.matching import Given
from conformance.diagnosis.weights.fitting import Fitted, fitted
from conformance.diagnosis.weights.loading import Weights
from conformance.errors import InputError
from conformance.frameworks.chains import guessing
from conformance.frameworks.chains.chain import Chain, Links, is_bare, output_shapes
from conformance.frameworks.chains.links import Keep, Obstacle, Recurrent
from conformance.reference.layer import Array, Tensors
from conformance.wording import listed

_MOST_ORDERS = 24  # that are completed with activations; all the orders of four square layers
_MOST_COMPLETIONS = 4000  # of all orders together
_AS_NEAR = 3.0  # a plainer chain that is within this factor of the nearest goes first


@dataclass(frozen=True, eq=False)
class Data:
    inputs: Tensors
    outputs: Given
    batch_first: bool | None

    def fitting(self, chains: Iterable[Links], usual: bool) -> tuple[list[Fitted], list[InputError]]:
        fits, refusals = [], []
        for links in chains:
            try:
                fit = fitted(links, self.inputs, self.outputs, self.batch_first, usual)
                _check_ids(fit.chain)
                fits.append(fit)
            except InputError as error:
                refusals.append(error)
        return fits, refusals


def stated_candidates(weights: Weights, stated: Links, data: Data) -> list[Fitted]:
    """The longest stretch of the stated chain that the data fit, and then the recurrent layers alone if they do too."""
    places = [at for at, link in enumerate(stated) if isinstance(link, Recurrent)]
    first, end = places[0], places[-1] + 1
    stretches = [stated[start:stop] for stop in range(len(stated), end - 1, -1) for start in range(first + 1)]
    stretches = [links for links in stretches if not any(isinstance(link, Obstacle) for link in links)]
    fits, refusals = data.fitting(stretches, weights.unpacked.batch_first)
    if not fits:
        raise refusal(weights, refusals[:1])
    best = max(fits, key=lambda fit: "Y" in fit.ways)
    return [best, *(fit for fit in fits if fit.links == stated[first:end] and fit is not best)]


def guessed_candidates(weights: Weights, data: Data) -> list[Fitted]:
    """The recurrent layers alone if they fit, and then the other chains, those nearest to the outputs first."""
    usual = weights.unpacked.batch_first
    orders = guessing.orders(weights.parts, list(weights.file.arrays))
    if not orders:
        starts = listed([stack[0].name for stack in weights.parts.stacks])
        raise InputError(
            f"the weights hold separate layers ({starts}); choose with --module, once for each in turn. "
            + in_the_way(weights)
        )
    fits, refusals = data.fitting((each for order in orders for each in guessing.with_reductions(order)), usual)
    if not fits:
        longest = max(orders, key=len)
        raise refusal(weights, data.fitting([longest], usual)[1] or refusals)
    # The other order of batch and time is for shapes that rule the usual one out, not for outputs that suit it better.
    in_usual_order = {_layers_of(fit) for fit in fits if fit.batch_first == usual}
    fits = [fit for fit in fits if fit.batch_first == usual or _layers_of(fit) not in in_usual_order]
    bare = [fit for fit in fits if is_bare(fit.links)]
    others = [
        fit for fit in fits if not is_bare(fit.links) and ("Y" in fit.ways or isinstance(fit.links[-1], Recurrent))
    ]
    return bare + _nearest_first(others[:_MOST_ORDERS], data, weights.parts.skips)


def _layers_of(fit: Fitted) -> frozenset[str]:
    return frozenset(link.name for link in fit.links if link.keys)


def refusal(weights: Weights, errors: list[InputError]) -> InputError:
    reasons = [f"{error}." for error in errors[:1]]
    return InputError(" ".join([*reasons, in_the_way(weights)]).strip())


def in_the_way(weights: Weights) -> str:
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


def _check_ids(chain: Chain) -> None:
    signal = chain.start()
    for link in chain.links:
        if isinstance(link, Recurrent):
            return
        signal = link.applied(signal)


def _nearest_first(fits: list[Fitted], data: Data, skips: bool | None) -> list[Fitted]:
    scored = list(islice((each for fit in fits for each in _completed(fit, data, skips)), _MOST_COMPLETIONS))
    if not scored:
        return []
    nearest = min(distance for distance, _ in scored)
    is_near = [distance <= _AS_NEAR * nearest for distance, _ in scored]
    plainest = min((fit for (_, fit), near in zip(scored, is_near, strict=True) if near), key=_guesses)
    ranked = [fit for _, fit in sorted(scored, key=lambda entry: entry[0])]
    # A fault can bring a wrong chain nearer than the right one, which is most often the plainest of the longest.
    return list(dict.fromkeys([plainest, *ranked[:1], scored[0][1], *ranked]))


def _guesses(fit: Fitted) -> int:
    return sum(not link.keys and not isinstance(link, Keep) for link in fit.links)


def _completed(fit: Fitted, data: Data, skips: bool | None) -> Iterator[tuple[float, Fitted]]:
    measures = [_measure(fit)]
    if data.batch_first is None and fit.chain.X.shape[1] > 1:  # in case the user has left out --batch-first
        other, _ = replace(data, batch_first=not fit.batch_first).fitting([fit.links], fit.batch_first)
        measures += [_measure(each) for each in other if each.ways.keys() == fit.ways.keys()]
    for links in guessing.completions(fit.links, fit.Y, skips):
        if output_shapes(links, *fit.chain.X.shape[:2]):
            yield min(measure(links) for measure in measures), fit.with_links(links)


def _measure(fit: Fitted) -> Callable[[Links], float]:
    fit = fit.beginning
    name = "Y" if "Y" in fit.ways else next(iter(fit.ways))
    observed: Array = np.asarray(fit.ways[name][0].arrange(fit.observed.arrays[name]), np.float64)
    distances = guessing.Distances(fit.chain, name, observed)
    return lambda links: distances.of(fit.with_links(links).chain.links)
