"""The families of cases. Each is a definition, a way to drive it, and named tensors to compare."""

from conformance.suite.cases.base import Case
from conformance.suite.cases.layer import LayerCase

__all__ = ["FAMILIES", "Case"]

FAMILIES: dict[str, type[Case]] = {kind.family: kind for kind in (LayerCase,)}
