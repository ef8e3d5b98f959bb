"""Running the deployed policy in a world."""

from collections.abc import Sequence

import torch

from edge_runtime.data.recording import Recording, Rollout, Start, stacked
from edge_runtime.worlds import World
from models.policy import Policy


def roll_out(
    policy: Policy, world: World, starts: Sequence[Start], rng: torch.Generator
) -> list[Rollout]:
    """One rollout from each start, side by side. The world must allow that many at once."""
    wave = [Recording(start, world.start(*start), policy.replan) for start in starts]
    while live := [recording for recording in wave if not recording.over]:
        seen = stacked([recording.observe() for recording in live])
        chunks = policy.act(seen, [world.tasks[each.task] for each in live], rng)
        for recording, chunk in zip(live, chunks, strict=True):
            recording.play(iter(chunk).__next__)
    return [recording.finish() for recording in wave]
