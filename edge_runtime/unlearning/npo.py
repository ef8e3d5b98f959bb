"""The erasure objective, L = L_NPO + λ L_retain. Losses here are −log π."""

import torch
from torch import Tensor


def npo_loss(losses: Tensor, start_losses: Tensor, beta: float) -> Tensor:
    """−(2/b) mean log σ(−b (log π_θ − log π_ref)), with each loss summed over a trajectory."""
    return -2 / beta * torch.nn.functional.logsigmoid(beta * (losses - start_losses)).mean()


def retain_loss(losses: Tensor, start_losses: Tensor) -> Tensor:
    """How much less likely retained trajectories have become than they were under π_ref.

    They may become more likely: what the forgotten behaviour loses has to go somewhere.
    """
    return (losses - start_losses).relu().mean()
