"""Running the deployed policy in a world."""

from collections.abc import Sequence

import numpy as np
import torch

from edge_runtime.recording import Recording, Rollout, Start
from edge_runtime.worlds import World
from models.policy import Policy


def roll_out(
    policy: Policy, world: World, starts: Sequence[Start], rng: torch.Generator
) -> list[Rollout]:
    """One rollout from each start, side by side. The world must allow that many at once."""
    wave = [Recording(start, world.start(*start)) for start in starts]
    while live := [recording for recording in wave if not recording.over]:
        images = np.stack([recording.observe().image for recording in live])
        actions = policy.act(images, [world.tasks[each.task] for each in live], rng)
        for recording, action in zip(live, actions, strict=True):
            recording.step(action)
    return [recording.finish() for recording in wave]
