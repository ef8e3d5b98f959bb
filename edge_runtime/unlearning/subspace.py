"""The directions in which the adapter would learn the forget set again."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from models.policy import Features, Policy


def forget_subspace(
    policy: Policy, trajectories: Iterable[Features], rank: int
) -> dict[str, NDArray[np.float16]]:
    """The top right singular vectors of the trajectories' gradients, at 16 bits to save uplink."""
    named = policy.head.parameters
    gradients = [
        torch.autograd.grad(policy.step_loss(features).mean(), list(named.values()))
        for features in trajectories
    ]
    matrix = torch.stack([torch.cat([part.flatten() for part in row]) for row in gradients])
    directions = torch.linalg.svd(matrix, full_matrices=False).Vh[:rank]
    parts = directions.split([parameter.numel() for parameter in named.values()], dim=1)
    return {
        name: part.unflatten(1, parameter.shape).numpy().astype(np.float16)
        for (name, parameter), part in zip(named.items(), parts, strict=True)
    }
