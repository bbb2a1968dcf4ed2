"""Faults in the layers around the recurrent ones, where the weights come with no ONNX file."""

from collections.abc import Iterator
from dataclasses import replace

from conformance.causes.change import OCCASIONAL, Change
from conformance.causes.effects import EditProgram
from conformance.causes.registry import Situation, edit
from conformance.frameworks.chains.chain import Chain
from conformance.frameworks.chains.links import (
    FUNCTIONS,
    ChainLink,
    Dense,
    Function,
    Recurrent,
    Reversal,
    SkipEnd,
    StepMasking,
)
from conformance.reference.program import Program

_USUAL_FUNCTIONS = ("relu", "tanh", "sigmoid", "softmax", "log_softmax")


@edit
def chain_links(situation: Situation) -> Iterator[Change]:
    """Yield links of a chain that are misread, replaced or left out.

    A link that was only guessed cannot be missed: the chain without it is just another guess.
    """
    chain = situation.program
    if not isinstance(chain, Chain):
        return
    after = ""
    for at, link in enumerate(chain.links):
        if link.keys:
            after = link.name
        if isinstance(link, Dense) and min(link.matrix.shape) > 1:
            yield from _misread_matrix(at, link)
        if link.is_stated:
            yield from _of_stated_link(at, link, after or "X", chain)


def _misread_matrix(at: int, link: Dense) -> Iterator[Change]:
    inputs, outputs = link.matrix.shape
    misread = {"[outputs, inputs]": link.matrix.reshape(outputs, inputs).T}
    if inputs != outputs:
        misread["[inputs, outputs]"] = link.matrix.T.reshape(inputs, outputs)
    for order, matrix in misread.items():
        how = "transposed" if inputs == outputs else f"as {order}, but is stored the other way round"
        summary = f"The matrix of the dense layer {link.name} is read {how}."
        effect = _replacing(at, replace(link, matrix=matrix))
        yield _change("weight-layout", "dense-transposed", link.name, summary, "Transpose that matrix.", effect)


def _of_stated_link(at: int, link: ChainLink, after: str, chain: Chain) -> Iterator[Change]:
    remedy, without = "Compute the same layers, in the same order, as the model's file states.", _replacing(at, None)
    if isinstance(link, Function):
        yield _change("activation", "link-left-out", after, f"The {link} after {after} is left out.", remedy, without)
        for name in _USUAL_FUNCTIONS:
            if name != link.name:
                effect = _replacing(at, Function(FUNCTIONS[name], name=name))
                summary = f"The {link} after {after} is computed as {name}."
                yield _change("activation", f"link-replaced.{name}", after, summary, remedy, effect)
    elif isinstance(link, SkipEnd):
        summary = f"The skip connection from {link.name} is left out."
        yield _change("wiring", "skip-left-out", after, summary, remedy, without)
    elif isinstance(link, Dense) and len(set(link.matrix.shape)) == 1:
        yield _change("wiring", "dense-left-out", after, f"The dense layer {after} is left out.", remedy, without)
    elif isinstance(link, StepMasking):
        summary = f"The model's {link} is ignored: masked steps are computed like any other."
        yield _change("padding", "masking-left-out", link.name, summary, remedy, without)
    elif isinstance(link, Reversal):
        summary = f"The output of {after} is in the order of its input, but Keras leaves it reversed in time."
        yield _change("direction", "reversal-left-out", after, summary, remedy, without)
    elif isinstance(link, Recurrent) and any(isinstance(earlier, StepMasking) for earlier in chain.links[:at]):
        zero, held = "zero", "the last output again"
        wanted, given = (zero, held) if link.zeroes_masked else (held, zero)
        summary = f"At a masked step the output is {given}, where Keras gives {wanted}."
        effect = _replacing(at, replace(link, zeroes_masked=not link.zeroes_masked))
        yield _change("padding", "masked-outputs", after, summary, remedy, effect)
        fate = "ends at" if link.passes_mask else "goes on past"
        summary = f"The mask {fate} {after}. Keras passes it on to the layers above until 3.15, and drops it from 3.16."
        effect = _replacing(at, replace(link, passes_mask=not link.passes_mask))
        yield _change("padding", "mask-passed-on", after, summary, remedy, effect)


def _replacing(at: int, link: ChainLink | None) -> EditProgram:
    def effect(program: Program) -> Program:
        assert isinstance(program, Chain)
        return program.with_link(program.links[at], link)

    return EditProgram(effect)


def _change(kind: str, label: str, node: str, summary: str, remedy: str, effect: EditProgram) -> Change:
    reason = "there is no ONNX model to repair"
    return Change(kind, label, (), summary, remedy, OCCASIONAL, nodes=(node,), effect=effect, unrepairable=reason)
