"""What is known to go wrong with a recurrent node on a runtime. docs/findings.md has the runs that show each."""

from collections.abc import Callable
from dataclasses import dataclass

from conformance.reference.layer import DEFAULT_ACTIVATIONS, Layer
from conformance.wording import listed


@dataclass(frozen=True)
class NodeFacts:
    """What hazards depend on, of a recurrent node or of the one that a cell would become."""

    layer: Layer
    dtype: str
    layout: int = 0
    has_lengths: bool = False
    has_hidden_size: bool = True
    fed: frozenset[str] = frozenset()  # the weights that depend on an input

    @property
    def has_other_activations(self) -> bool:
        layer = self.layer
        return any(layer.activations_of(side) != DEFAULT_ACTIVATIONS[layer.cell] for side in range(layer.directions))

    @property
    def omits_threshold(self) -> bool:
        return any(function.name == "ThresholdedRelu" and function.alpha is None for function in self.layer.activations)


@dataclass(frozen=True)
class _Feature:
    words: str  # what follows "This GRU"
    is_in: Callable[[NodeFacts], object]
    off_cuda: bool = False  # onnxruntime's CUDA provider hands the node to the CPU
    ignored_by: tuple[str, ...] = ()
    otherwise: str = ""


_FEATURES = (
    _Feature("resets before the product", lambda node: node.layer.cell == "gru" and not node.layer.reset_after, True),
    _Feature("has a clip", lambda node: node.layer.clip is not None, True, ("onnx-reference", "tract")),
    _Feature("has peepholes", lambda node: node.layer.P is not None, True, ("openvino",)),
    _Feature("has coupled gates", lambda node: node.layer.coupled, True, ("onnx-reference", "openvino", "tract")),
    _Feature(
        "has activations other than the defaults",
        lambda node: node.has_other_activations,
        True,
        otherwise="onnx-reference and tract may use the defaults",
    ),
    _Feature(
        "has sequence lengths",
        lambda node: node.has_lengths,
        ignored_by=("onnx-reference",),
        otherwise="openvino may ignore them, and onnxruntime ends a row of length 0 with a zero state",
    ),
    _Feature("runs in reverse", lambda node: node.layer.direction == "reverse", otherwise="tract may run it forwards"),
    _Feature("has layout=1", lambda node: node.layout, otherwise="onnxruntime refuses it"),
    _Feature("states no hidden_size", lambda node: not node.has_hidden_size, otherwise="onnxruntime refuses it"),
    _Feature(
        "is in float64",
        lambda node: node.dtype == "float64",
        otherwise="onnxruntime refuses it on the CPU, and openvino computes it in float32",
    ),
    _Feature(
        "is fed B while W and R are stored",
        lambda node: node.fed & {"W", "R", "B"} == {"B"},
        otherwise="onnxruntime silently drops the bias on CUDA",
    ),
    _Feature(
        "leaves ThresholdedRelu's alpha to its default",
        lambda node: node.omits_threshold,
        otherwise="onnxruntime takes it as 0, not 1",
    ),
)


def hazards_of(node: NodeFacts, subject: str) -> list[str]:
    """Return sentences that begin with `subject`."""
    sentences = []
    for feature in _FEATURES:
        if not feature.is_in(node):
            continue
        effects = []
        if feature.off_cuda:
            effects.append("onnxruntime will run it on the CPU when asked for CUDA")
        if feature.ignored_by:
            effects.append(f"it is computed wrongly by {listed(feature.ignored_by)}")
        if feature.otherwise:
            effects.append(feature.otherwise)
        sentences.append(f"{subject} {feature.words}, so {'; '.join(effects)}.")
    return sentences
