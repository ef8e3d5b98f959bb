"""The directions in which the adapter would learn the forget set again."""

import numpy as np
import torch
from numpy.typing import NDArray

from models.policy import Features, Policy


def gradient(policy: Policy, seed: int, trajectory: Features) -> torch.Tensor:
    """Of the trajectory's loss, as one vector."""
    parameters = list(policy.head.parameters.values())
    parts = torch.autograd.grad(policy.step_loss(trajectory, seed).mean(), parameters)
    return torch.cat([part.flatten() for part in parts]).cpu()


def forget_subspace(
    policy: Policy, gradients: list[torch.Tensor], rank: int
) -> dict[str, NDArray[np.float16]]:
    """The top right singular vectors of the gradients, at 16 bits to save uplink."""
    named, matrix = policy.head.parameters, torch.stack(gradients)
    directions = torch.linalg.svd(matrix, full_matrices=False).Vh[:rank]
    parts = directions.split([parameter.numel() for parameter in named.values()], dim=1)
    return {
        name: part.unflatten(1, parameter.shape).numpy().astype(np.float16)
        for (name, parameter), part in zip(named.items(), parts, strict=True)
    }
