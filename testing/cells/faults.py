"""Single faults, planted in a copy of the network. Each says what kind of cause it should be called."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

TENSORS = ("W", "R", "Wb", "Rb")


class Fault(NamedTuple):
    name: str
    kind: str
    network: object
    ignored: tuple = ()  # inputs that the faulty side takes as zero

    def run(self, feed):
        return self.network.run({name: array * (name not in self.ignored) for name, array in feed.items()})


def faults_of(network, random):
    depth, count, H = int(random.integers(network.depth)), len(network.gates), network.hidden

    def edited(names, change):
        faulty = deepcopy(network)
        for side in faulty.layers[depth]:
            for name in names:
                tensor = getattr(side, name)
                tensor[...] = np.array(change(tensor)).reshape(tensor.shape)
        return faulty

    def setting(**values):
        faulty = deepcopy(network)
        vars(faulty).update(values)
        return faulty

    yield Fault("R transposed", "weight-layout", edited(["R"], lambda R: R.reshape(H, -1).T))
    yield Fault("bias dropped", "bias", edited(["Wb", "Rb"], np.zeros_like))
    yield Fault(
        "softsign or tanh for the other",
        "activation",
        setting(candidate="tanh" if network.candidate != "tanh" else "softsign"),
    )
    if not network.one_bias:
        yield Fault("recurrent bias dropped", "bias", edited(["Rb"], np.zeros_like))
    if count > 1:
        order = np.roll(np.arange(count), random.integers(1, count))
        yield Fault("gates rotated", "gate-order", edited(TENSORS, lambda tensor: tensor.reshape(count, -1)[order]))
        swapped = [1, 0, *range(2, count)]
        yield Fault("two gates swapped in R", "gate-order", edited(["R"], lambda R: R.reshape(count, -1)[swapped]))
        interleaved = edited(TENSORS, lambda tensor: tensor.reshape(H, count, -1).swapaxes(0, 1))
        yield Fault("gates interleaved", "weight-layout", interleaved)
        if network.gate == "sigmoid":
            yield Fault("hard sigmoid", "activation", setting(gate="hard_sigmoid"))
    if network.cell == "lstm":
        forget = np.repeat([gate == "f" for gate in network.gates], H)
        yield Fault("forget constant", "bias", edited(["Wb"], lambda Wb: Wb + forget))
    if network.cell == "gru":
        yield Fault("reset moved", "reset-gate", setting(reset_after=not network.reset_after))
        yield Fault("update flipped", "update-gate", setting(update_keeps=not network.update_keeps))
    if network.states:
        yield Fault("first state ignored", "state", network, ("h0", "c0"))
    if network.steps:
        faulty = deepcopy(network)
        faulty.layers[depth][-1].backward ^= True
        yield Fault("a pass runs the other way", "direction", faulty)
