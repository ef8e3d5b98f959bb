"""What a backbone hands over to be exported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn


class Axis(NamedTuple):
    """An axis whose length varies. Axes of the same name have the same length."""

    name: str
    least: int
    usual: int
    most: int


@dataclass(frozen=True)
class FrozenPart:
    name: str
    module: nn.Module
    """In fp32. It returns a tuple of float32 tensors."""
    example: tuple[Tensor, ...]
    """Made-up but realistic float32 inputs. A free axis is at least 2 long, or it is fixed."""
    axes: Sequence[Mapping[int, Axis]]
    """For each input, its free axes."""
    wide: str = ""
    """A pattern, searched in the names of the weights, for projections that outgrow fp16."""
