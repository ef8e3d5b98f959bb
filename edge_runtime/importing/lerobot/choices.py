"""What the operator may say about a data set, where the data set does not."""

from dataclasses import dataclass
from typing import Literal

Orientation = Literal["upright", "mirrored", "upside-down"]


@dataclass(frozen=True)
class Choices:
    camera: str | None = None
    wrist_camera: str | None = None
    orientation: Orientation | None = None
