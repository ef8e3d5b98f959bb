"""Muon: momentum with its singular values set near 1. torch's own is in bf16, slow on a CPU."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
WEIGHT_DECAY = 0.03
ADAM_RMS = 0.2
"""Steps are scaled to about the size of Adam's, so that one learning rate serves both."""


class Muon:
    """Matrices of one shape are stepped as one batch."""

    def __init__(self, matrices: Iterable[Tensor]) -> None:
        groups = defaultdict(list)
        for matrix in matrices:
            groups[matrix.shape].append(matrix)
        self._groups = [(group, torch.zeros(len(group), *shape)) for shape, group in groups.items()]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for group, momentum in self._groups:
            slopes = torch.stack([torch.zeros_like(m) if m.grad is None else m.grad for m in group])
            ahead = slopes.lerp(momentum.lerp_(slopes, 1 - MOMENTUM), MOMENTUM)
            size = learning_rate * ADAM_RMS * max(ahead.shape[1:]) ** 0.5
            for matrix, direction in zip(group, _orthogonal(ahead), strict=True):
                matrix.mul_(1 - learning_rate * WEIGHT_DECAY).sub_(direction, alpha=size)


def _orthogonal(batch: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with the coefficients that Muon's authors give."""
    if batch.shape[1] > batch.shape[2]:
        return _orthogonal(batch.mT).mT
    batch = batch / (batch.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = batch @ batch.mT
        batch = batch.baddbmm(
            gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), batch, beta=3.4445
        )
    return batch
