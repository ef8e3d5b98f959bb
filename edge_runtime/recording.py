"""An episode, written down as it is played."""

from typing import NamedTuple

import numpy as np

from edge_runtime.trajectory import Trajectory
from edge_runtime.worlds.interface import Episode, Floats, Observation

Start = tuple[str, int]
"""A task and a seed."""


class Rollout(NamedTuple):
    trajectory: Trajectory
    succeeded: bool


class Recording:
    def __init__(self, start: Start, episode: Episode) -> None:
        self.task, self._seed = start
        self._episode = episode
        self._observations: list[Observation] = []
        self._actions: list[Floats] = []
        self.over = False

    def observe(self) -> Observation:
        seen = self._episode.observe()
        # Copies, since a camera's driver may reuse its buffer.
        own = Observation(np.array(seen.image, np.uint8), np.array(seen.state, np.float32))
        self._observations.append(own)
        return own

    def step(self, action: Floats) -> None:
        self._actions.append(np.array(action, np.float32))
        self.over = self._episode.step(action)

    def finish(self) -> Rollout:
        trajectory = Trajectory(
            self.task,
            self._seed,
            images=np.stack([seen.image for seen in self._observations]),
            states=np.stack([seen.state for seen in self._observations]),
            actions=np.stack(self._actions),
        )
        return Rollout(trajectory, bool(self._episode.succeeded()))
