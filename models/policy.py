"""The interface that training and unlearning are written against."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from models.lora import LoraHead

Features = dict[str, torch.Tensor]
"""All that the head needs to score some steps. The first axis of every tensor is the step."""


class Policy(Protocol):
    """A frozen backbone with a trainable head. Actions are in [-1, 1]."""

    @property
    def fingerprint(self) -> str:
        """Equal for two policies exactly when an adapter means the same to both."""

    @property
    def head(self) -> LoraHead: ...

    def encode(
        self, images: NDArray[np.uint8], instruction: str, actions: NDArray[np.float32]
    ) -> Features:
        """Run the frozen parts over recorded steps. The result does not depend on the adapter."""

    def act(
        self, images: NDArray[np.uint8], instructions: Sequence[str], rng: torch.Generator
    ) -> NDArray[np.float32]:
        """Sample one action for each image."""

    def step_loss(self, features: Features) -> torch.Tensor:
        """Each step's loss, −log π(action | observation), differentiable in the adapter."""


def concatenate(parts: Sequence[Features]) -> Features:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
