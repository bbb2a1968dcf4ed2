"""A cause as reports hold it. The fields are the keys of the JSON."""

from dataclasses import asdict, dataclass
from typing import Any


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

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None or key == "node"}
