"""A cause as reports hold it. The fields are the keys of the JSON."""

from dataclasses import asdict, dataclass
from typing import Any

OTHERWISE = " Or, if the outputs are the right ones, "  # joins a remedy for the code to one for the model


@dataclass(frozen=True)
class Cause:
    """One reason why outputs differ, in words and under a stable name."""

    kind: str
    summary: str
    node: str | None = None
    change: str = ""  # a stable name, such as "bias.dropped", by which known deviations refer to it
    remedy: str = ""
    allowed: bool = False  # a reading that the ONNX specification leaves open
    stored: str | None = None  # for a gate order: the blocks in storage order, as they are meant
    read_as: str | None = None  # and as they are used

    @property
    def remedy_for_code(self) -> str:
        """The remedy where the model is known to be right, as when a runtime computes it."""
        return self.remedy.partition(OTHERWISE)[0]

    @property
    def remedy_for_model(self) -> str:
        """The remedy where the outputs are known to be right, as when they come from the model's source."""
        words = self.remedy.rpartition(OTHERWISE)[2]
        return words[:1].upper() + words[1:]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None or key == "node"}
