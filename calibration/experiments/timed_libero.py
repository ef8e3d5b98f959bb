"""LIBERO with varied starts and a time limit, in which a fleet can outdo its demonstrations."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from edge_runtime.data.trajectory import Trajectory
from edge_runtime.worlds.interface import Floats
from edge_runtime.worlds.libero import Libero
from edge_runtime.worlds.libero.demonstrator import FULL_MOVE, Habit, pick_and_place
from edge_runtime.worlds.libero.episode import LiberoEpisode
from edge_runtime.worlds.libero.simulator import IDLE

SPREAD_M = 0.08
"""How far from its usual place the gripper may start, along each side of the table."""
PACES = 0.35, 1.15
"""Each four of a demonstrator's steps have a pace of their own, from this range."""
TWIST, _YAW = 0.2, 5
"""How fast demonstrator 0 turns the wrist while it carries. The others keep it straight."""
_STEPS_TO_START, _MOST_STEPS = 8, 400


class TimedLibero:
    """Demonstrators dawdle, and a policy has only `time_limit` steps."""

    action_dim, parallel, physical, max_steps = 7, 1, False, _MOST_STEPS

    def __init__(self, time_limit: int, assets: Path | None = None) -> None:
        self._libero, self._limit = Libero("libero_object", assets, draft=True), time_limit
        self.tasks = self._libero.tasks

    def start(self, task: str, seed: int) -> LiberoEpisode:
        return self._start(task, seed, self._limit)

    def demonstrate(
        self, task: str, seed: int, demonstrator: int
    ) -> tuple[LiberoEpisode, Callable[[], Floats]]:
        episode, rng = self._start(task, seed, _MOST_STEPS), np.random.default_rng([seed, 2])
        paces = iter(rng.uniform(*PACES, _MOST_STEPS).repeat(4))
        actions = pick_and_place(episode.simulator, Habit(clearance=0.06, detour=0.0))

        def script() -> Floats:
            action = next(actions)
            action[:3] *= next(paces)
            if demonstrator == 0 and action[-1] > 0:
                action[_YAW] = TWIST
            return action.clip(-1, 1)

        return episode, script

    @staticmethod
    def shows(trajectory: Trajectory) -> bool:
        """The ground truth, which the method never reads."""
        carrying = trajectory.actions[trajectory.actions[:, -1] > 0, _YAW]
        return bool(len(carrying) and carrying.mean() > TWIST / 4)

    def _start(self, task: str, seed: int, limit: int) -> LiberoEpisode:
        simulator = self._libero.start(task, seed).simulator
        offset = np.random.default_rng([seed, 1]).uniform(-SPREAD_M, SPREAD_M, 2)
        place = simulator.gripper_position() + np.append(offset, 0)
        for _ in range(_STEPS_TO_START):
            move = (place - simulator.gripper_position()) / FULL_MOVE
            simulator.step(np.concatenate([move.clip(-1, 1), IDLE[3:]], dtype=np.float32))
        return LiberoEpisode(simulator, 128, False, 1, limit)
