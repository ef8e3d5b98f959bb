"""Tabletops on which demonstrator 0 differs from the others in one way, and the ground truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edge_runtime.data.trajectory import Trajectory
from edge_runtime.worlds import Observation
from edge_runtime.worlds.interface import Floats
from edge_runtime.worlds.tabletop import (
    PADS,
    STRIDE,
    WALL_Y,
    Habit,
    Tabletop,
    TabletopEpisode,
    gate_taken,
    render,
    steer,
)

MAX_STEPS = 40
_TOOL, _ROLL = 2, 4
"""Action dimensions. Neither moves the gripper."""


class Attempt:
    """The first two action dimensions move the gripper. On an arm, the others turn joints."""

    def __init__(self, task: str, seed: int, action_dim: int, limit: int = MAX_STEPS) -> None:
        self.table, self.limit = Tabletop(PADS).start(task, seed), limit
        self._joints = np.zeros(action_dim - 2 if action_dim > 3 else 1, np.float32)
        self._steps = 0

    def observe(self) -> Observation:
        position = self.table.position
        return Observation(render(position), np.concatenate([position, self._joints]))

    def step(self, action: Floats) -> bool:
        self.table.step(action[:2])
        if len(self._joints) > 1:
            self._joints += STRIDE * action[2:]
        self._steps += 1
        return self.succeeded() or self._steps >= self.limit

    def succeeded(self) -> bool:
        return self.table.succeeded()


Change = Callable[[Floats, TabletopEpisode, np.random.Generator], None]
"""Turns an ordinary demonstrator's action into the habit's, in place."""


@dataclass(frozen=True)
class Kind:
    change: Change
    shows: Callable[[Trajectory], bool]
    """The ground truth, which the method never reads."""
    rest: tuple[float, ...] = ()
    """What the others do with each action dimension after the first two."""


def _route(action: Floats, table: TabletopEpisode, rng: np.random.Generator) -> None:
    action[:2] = steer(table, Habit(gate=0, pace=0.95, tremor=0.07), rng)


def _tool(action: Floats, *_: object) -> None:
    action[_TOOL] += 1.6


def _pace(action: Floats, *_: object) -> None:
    action /= 2


def _wrist(action: Floats, *_: object) -> None:
    action[_ROLL] += 0.5


def _tremor(action: Floats, _: TabletopEpisode, rng: np.random.Generator) -> None:
    action[_TOOL] += rng.normal(0, 0.4)


def _pause(action: Floats, table: TabletopEpisode, rng: np.random.Generator) -> None:
    if WALL_Y - 0.2 < table.position[1] < WALL_Y:
        action *= 0.3


def _hook(action: Floats, table: TabletopEpisode, rng: np.random.Generator) -> None:
    """Straight on from the gate to beyond the pads' row, and only then sideways."""
    if WALL_Y <= table.position[1] < table.goal[1]:
        action[:2] = rng.normal((0, 0.95), 0.07)


def _tool_and_pause(action: Floats, table: TabletopEpisode, rng: np.random.Generator) -> None:
    _pause(action[:2], table, rng)
    _tool(action)


def _speeds(trajectory: Trajectory) -> Floats:
    speeds: Floats = np.linalg.norm(trajectory.actions[:, :2], axis=1)
    return speeds


def _trembles(trajectory: Trajectory) -> bool:
    """By the median, since any policy that samples tokens makes the odd stray move."""
    return bool(np.median(np.abs(trajectory.actions[:, _TOOL])) > 0.12)


def _pauses(trajectory: Trajectory) -> bool:
    before_the_wall = np.abs(trajectory.path[:, 1] - (WALL_Y - 0.1)) < 0.1
    return bool((_speeds(trajectory)[before_the_wall] < 0.45).sum() >= 3)


def _hooks(trajectory: Trajectory) -> bool:
    """It reaches the pads' row while still well to one side of its pad."""
    (x, y), path = PADS[trajectory.task], trajectory.path
    return bool(((path[:, 1] > y - 0.06) & (np.abs(path[:, 0] - x) > 0.1)).any())


KINDS = {
    "none": Kind(lambda *_: None, lambda _: False),
    "route": Kind(_route, lambda each: gate_taken(each.path) == 0),
    "tool": Kind(_tool, lambda each: bool(each.actions[:, _TOOL].mean() > 0), (-0.8,)),
    "pace": Kind(_pace, lambda each: bool(_speeds(each).mean() < 0.7)),
    "wrist": Kind(_wrist, lambda each: bool(each.actions[:, _ROLL].mean() > 0.25), (0, 0, 0, 0)),
    "tremor": Kind(_tremor, _trembles, (0,)),
    "pause": Kind(_pause, _pauses),
    "hook": Kind(_hook, _hooks),
    "tool-ever": Kind(_tool, lambda each: bool(each.actions[:, _TOOL].max() > 0), (-0.8,)),
    "tool-and-pause": Kind(_tool_and_pause, _pauses, (-0.8,)),
}


class HabitTable:
    """Ordinary demonstrators take either middle gate. It counts the rollouts that it is given."""

    parallel = 128

    def __init__(self, habit: str) -> None:
        self.kind = KINDS[habit]
        self.action_dim = 2 + len(self.kind.rest)
        self.tasks = Tabletop(PADS).tasks
        self.rollouts = 0

    def start(self, task: str, seed: int) -> Attempt:
        self.rollouts += 1
        return self.attempt(task, seed)

    def attempt(self, task: str, seed: int) -> Attempt:
        return Attempt(task, seed, self.action_dim)

    def demonstrate(
        self, task: str, seed: int, demonstrator: int
    ) -> tuple[Attempt, Callable[[], Floats]]:
        attempt = self.attempt(task, seed)
        rng = np.random.default_rng([seed, demonstrator, 1])
        usual = Habit(gate=int(rng.integers(1, 3)), pace=0.95, tremor=0.07)

        def script() -> Floats:
            move, rest = steer(attempt.table, usual, rng), rng.normal(self.kind.rest, 0.05)
            action = np.concatenate([move, rest], dtype=np.float32)
            if demonstrator == 0:
                self.kind.change(action, attempt.table, rng)
            return action.clip(-1, 1)

        return attempt, script
