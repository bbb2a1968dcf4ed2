"""What a case is (`base`), and the families of them that a catalogue can list."""

from conformance.suite.cases.gradient import GradientCase
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.mixed import MixedCase
from conformance.suite.cases.operators.causal_conv import CausalConvCase
from conformance.suite.cases.operators.linear_attention import LinearAttentionCase
from conformance.suite.cases.seeded import SeededCase
from conformance.suite.cases.shard import ShardCase
from conformance.suite.cases.step import MaskCase, StepCase
from conformance.suite.cases.stream import StreamCase
from conformance.suite.cases.training import TrainingCase
from conformance.suite.cases.whole_model import ModelCase

_KINDS = (LayerCase, StreamCase, StepCase, MaskCase, ShardCase, GradientCase, TrainingCase, MixedCase, ModelCase)
OPERATOR_FAMILIES: dict[str, type[SeededCase]] = {kind.family: kind for kind in (LinearAttentionCase, CausalConvCase)}
FAMILIES: dict[str, type[SeededCase]] = {kind.family: kind for kind in _KINDS} | OPERATOR_FAMILIES
