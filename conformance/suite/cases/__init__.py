"""The families of cases. Each is a definition, a way to drive it, and named tensors to compare."""

from conformance.suite.cases.base import Case
from conformance.suite.cases.gradient import GradientCase
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.mixed import MixedCase
from conformance.suite.cases.shard import ShardCase
from conformance.suite.cases.step import MaskCase, StepCase
from conformance.suite.cases.stream import StreamCase
from conformance.suite.cases.training import TrainingCase
from conformance.suite.cases.whole_model import ModelCase

__all__ = ["FAMILIES", "Case"]

_KINDS = (LayerCase, StreamCase, StepCase, MaskCase, ShardCase, GradientCase, TrainingCase, MixedCase, ModelCase)
FAMILIES: dict[str, type[Case]] = {kind.family: kind for kind in _KINDS}
