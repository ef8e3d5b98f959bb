"""Running the deployed policy in a world."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from edge_runtime.recording import Recording, Rollout, Start
from edge_runtime.worlds import World
from models.policy import Policy


def roll_out(policy: Policy, world: World, starts: Sequence[Start], seed: int) -> Iterator[Rollout]:
    """One rollout from each start. They come grouped by task, since changing scene is slow."""
    rng = torch.Generator().manual_seed(seed)
    ordered = sorted(starts)
    for first in range(0, len(ordered), world.parallel):
        wave = [Recording(s, world.start(*s)) for s in ordered[first : first + world.parallel]]
        while live := [recording for recording in wave if not recording.over]:
            images = np.stack([recording.observe().image for recording in live])
            actions = policy.act(images, [world.tasks[each.task] for each in live], rng)
            for recording, action in zip(live, actions, strict=True):
                recording.step(action)
        yield from (recording.finish() for recording in wave)
