"""An episode, written down as it is played."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coordinator.protocol.errors import MuteError
from edge_runtime.data.trajectory import Trajectory
from edge_runtime.worlds.interface import Episode, Floats, Observation, Pixels
from models.observations import Observations

Start = tuple[str, int]
"""A task and a seed."""


class Rollout(NamedTuple):
    trajectory: Trajectory
    succeeded: bool


class Recording:
    """It is observed once for every `stride` steps, and its path is followed at every step."""

    def __init__(self, start: Start, episode: Episode, stride: int = 1) -> None:
        self.task, self._seed = start
        self._episode, self._stride = episode, stride
        self._observations: list[Observation] = []
        self._actions: list[Floats] = []
        self._positions: list[Floats] = []
        self.over = False

    def observe(self) -> Observation:
        seen = self._episode.observe()
        # Copies, since a camera's driver may reuse its buffer.
        wrist = None if seen.wrist is None else _frame("wrist image", seen.wrist)
        own = Observation(_frame("image", seen.image), np.array(seen.state, np.float32), wrist)
        if own.state.ndim != 1 or not own.state.size or not np.isfinite(own.state).all():
            raise MuteError("The world's state must be a vector of finite numbers.")
        self._observations.append(own)
        return own

    def play(self, next_action: Callable[[], Floats]) -> None:
        """The steps up to the next observation."""
        for step in range(self._stride):
            if not self.over:
                self._positions.append(self._locate() if step else self._observations[-1].state[:3])
                self._actions.append(np.array(action := next_action(), np.float32))
                self.over = _truth("step", self._episode.step(action))

    def finish(self) -> Rollout:
        seen, actions = stacked(self._observations), np.stack(self._actions)
        trajectory = Trajectory(
            self.task, self._seed, seen.images, seen.states, actions, seen.wrists
        )
        if self._stride > 1:
            trajectory = replace(
                trajectory, stride=self._stride, positions=np.stack(self._positions)
            )
        return Rollout(trajectory, _truth("succeeded", self._episode.succeeded()))

    def _locate(self) -> Floats:
        """An episode may tell its position without the cost of a picture."""
        position = getattr(self._episode, "gripper_position", None)
        found = position() if position else self._episode.observe().state[:3]
        return np.array(found, np.float32)


def stacked(observations: Sequence[Observation]) -> Observations:
    wrists = [seen.wrist for seen in observations if seen.wrist is not None]
    if 0 < len(wrists) < len(observations):
        raise MuteError("The world must give a wrist image with every observation, or with none.")
    return Observations(
        np.stack([seen.image for seen in observations]),
        np.stack([seen.state for seen in observations]),
        np.stack(wrists) if wrists else None,
    )


def _frame(name: str, image: Pixels) -> Pixels:
    own = np.array(image)
    if own.dtype != np.uint8 or own.shape[2:] != (3,):
        raise MuteError(
            f"The world's {name} is {own.dtype} of shape {own.shape}. "
            "It must be uint8, height × width × RGB."
        )
    return own


def _truth(method: str, value: object) -> bool:
    """A Gym environment's tuple would always pass for True."""
    if not isinstance(value, bool | np.bool_):
        raise MuteError(f"The world's {method}() must return a bool, not {type(value).__name__}.")
    return bool(value)
