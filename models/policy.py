"""The interface that training and unlearning are written against."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from models.lora import LoraHead

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]
Features = dict[str, torch.Tensor]
"""All that the head needs to score some decisions. The first axis of each is the decision."""


@dataclass(frozen=True)
class Observations:
    """One row for each decision. Images are upright, height × width × RGB, of any size."""

    images: Pixels
    states: Floats
    wrists: Pixels | None = None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice) -> "Observations":
        wrists = None if self.wrists is None else self.wrists[rows]
        return Observations(self.images[rows], self.states[rows], wrists)


class Policy(Protocol):
    """A frozen backbone with a trainable head. Actions are the world's, in [-1, 1]."""

    @property
    def fingerprint(self) -> str:
        """Equal for two policies exactly when an adapter means the same to both."""

    @property
    def head(self) -> LoraHead: ...

    @property
    def horizon(self) -> int:
        """How many actions one decision plans."""

    @property
    def replan(self) -> int:
        """How many of them are carried out before the next decision."""

    @property
    def feature_bytes(self) -> int:
        """The size of one decision's features."""

    def encode(self, seen: Observations, instruction: str, chunks: Floats) -> Features:
        """Run the frozen parts over recorded decisions, each with the `horizon` next actions.

        The result does not depend on the adapter.
        """

    def act(self, seen: Observations, instructions: Sequence[str], rng: torch.Generator) -> Floats:
        """Decision × `replan` × action dimension. `rng` is on the CPU."""

    def step_loss(self, features: Features, seed: int) -> torch.Tensor:
        """Each decision's loss, differentiable in the adapter: −log π, or the flow error.

        `seed` fixes the noise and time of a flow error, so that two adapters can be compared.
        """


def concatenate(parts: Sequence[Features]) -> Features:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def decisions(features: Features) -> int:
    return len(next(iter(features.values())))
