"""The `causal-conv` family: the depthwise convolution before a Mamba or a delta net, with its history as a state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from conformance.suite.cases.operators.base import OperatorCase, Shapes


@dataclass(frozen=True, kw_only=True)
class CausalConvCase(OperatorCase):
    family: ClassVar[str] = "causal-conv"
    sizes: ClassVar[tuple[str, ...]] = ("channels", "taps", "dilation")

    node: Literal["opset27", "opset29", "microsoft"] = "opset27"
    channels: int = 5
    taps: int = 4
    dilation: int = 1
    bias: bool = True
    silu: bool = False
    channels_last: bool = False

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        if keys.get("dilation", 1) > 1 and keys.get("node") == "opset27":
            return 'dilation needs node = "opset29" or "microsoft"'
        if keys.get("channels_last") and keys.get("node", "microsoft") != "microsoft":
            return 'channels_last needs node = "microsoft"'
        return super().conflict(keys)

    def words(self) -> Iterator[str]:
        yield from (self.family, "silu" * self.silu, "nobias" * (not self.bias), "nlc" * self.channels_last)
        yield from (f"{key}{getattr(self, key)}" for key in self.sizes if key in self.definition)
        yield from self.closing_words()

    @property
    def operator(self) -> str:
        return "CausalConvWithState"

    @property
    def attributes(self) -> dict[str, Any]:
        stated = {
            "activation": "silu" * self.silu,
            "dilation": self.dilation if self.dilation > 1 else 0,
            "channels_last": int(self.channels_last),
        }
        return {name: value for name, value in stated.items() if value}

    @property
    def time_axis(self) -> int:
        return 1 if self.channels_last else 2

    def _shape(self, length: int) -> tuple[int, ...]:
        return (self.batch, length, self.channels) if self.channels_last else (self.batch, self.channels, length)

    def token_shapes(self, steps: int) -> tuple[Shapes, Shapes]:
        return {"input": self._shape(steps)}, {"output": self._shape(steps)}

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self._shape((self.taps - 1) * self.dilation)

    @property
    def weight_shapes(self) -> Shapes:
        shapes: Shapes = {"weight": (self.channels, 1, self.taps)}
        return shapes | ({"bias": (self.channels,)} if self.bias else {})
