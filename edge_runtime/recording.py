"""An episode, written down as it is played."""

from typing import NamedTuple

import numpy as np

from coordinator.protocol.errors import MuteError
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
        own = Observation(np.array(seen.image), np.array(seen.state, np.float32))
        if own.image.dtype != np.uint8 or own.image.shape[2:] != (3,):
            raise MuteError(
                f"The world's image is {own.image.dtype} of shape {own.image.shape}. "
                "It must be uint8, height × width × RGB."
            )
        if own.state.ndim != 1 or not own.state.size or not np.isfinite(own.state).all():
            raise MuteError("The world's state must be a vector of finite numbers.")
        self._observations.append(own)
        return own

    def step(self, action: Floats) -> None:
        self._actions.append(np.array(action, np.float32))
        self.over = _truth("step", self._episode.step(action))

    def finish(self) -> Rollout:
        trajectory = Trajectory(
            self.task,
            self._seed,
            images=np.stack([seen.image for seen in self._observations]),
            states=np.stack([seen.state for seen in self._observations]),
            actions=np.stack(self._actions),
        )
        return Rollout(trajectory, _truth("succeeded", self._episode.succeeded()))


def _truth(method: str, value: object) -> bool:
    """A Gym environment's tuple would always pass for True."""
    if not isinstance(value, bool | np.bool_):
        raise MuteError(f"The world's {method}() must return a bool, not {type(value).__name__}.")
    return bool(value)
