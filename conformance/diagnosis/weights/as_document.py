"""A conversion into a file that holds a whole model: RTNeural's JSON, or NeuralAmpModeler's .nam."""

import json
from pathlib import Path

import numpy as np

from conformance.diagnosis.weights.checking import EXACT, as_told, computes_alike, require
from conformance.diagnosis.weights.loaded_weights import load_weights
from conformance.diagnosis.weights.moving import ConversionOrigin, WrittenWeights, require_whole, whole_chain
from conformance.errors import InputError, NotExpressibleError
from conformance.files.atomic import write_text
from conformance.files.formats import nam, rtneural
from conformance.frameworks.chains.chain import in_words, is_bare
from conformance.frameworks.chains.links import Dense, Recurrent, Reduction, SkipEnd, SkipStart
from conformance.frameworks.schema import Framework
from conformance.wording import listed

DOCUMENTS = {"rtneural": rtneural.document_of, "nam": nam.document_of}
SUFFIXES = (".json", ".nam")


def as_document(origin: ConversionOrigin, target: Framework, out: Path) -> WrittenWeights:
    parts, notes = origin.parts, []
    chain = whole_chain(parts, origin.keys)
    if parts.stated is None and parts.others and not origin.is_narrowed:
        raise NotExpressibleError(
            f"{out} would hold a whole model, and only dense and recurrent layers are written, not "
            f"{listed(parts.other_layers)}; use --into with a file that has those, or choose layers with --module"
        )
    if chain is None:
        names = listed([link.name for link in parts.recurrent] + [layer.name for layer in parts.plain])
        raise InputError(
            f"{out} would hold layers that feed each other, but the sizes of {names} do not allow that; use --into"
        )
    require_whole(origin, out)
    if parts.stated is None and parts.skips:
        chain = (SkipStart(name="the input"), *chain, SkipEnd(name="the input"))
    if parts.stated is None and not is_bare(chain):
        notes.append(
            "The source does not say how its layers are connected, so they are ordered by their sizes, with no "
            f"activation between: {in_words(chain)}."
        )
    # Both players give an output at every step, and the last of them is that of a model that gives only one.
    chain = tuple(link for link in chain if not (isinstance(link, Reduction) and link.name == "final state"))
    has_states = target.name == "nam"
    write_text(out, json.dumps(DOCUMENTS[target.name](chain)) + "\n")
    back = load_weights(out, target.name, None, {})
    written = [link for link in chain if isinstance(link, Recurrent)]
    read = {
        link.name: as_told(layer, link.layer, target) for link, layer in zip(written, back.unpacked.layers, strict=True)
    }
    layers = [read[link.name] for link in parts.recurrent]
    require(computes_alike(origin.unpacked.layers, layers), "computes something else")
    dense = [link for link in chain if isinstance(link, Dense)]
    for link, other in zip(dense, back.parts.plain, strict=True):
        require(np.allclose(link.matrix, other.matrix, rtol=EXACT), "does not read back as it was written")
    return WrittenWeights(back.file.arrays, layers, {str(link): link.keys for link in dense}, [], has_states, notes)
