"""A tabletop on which a fleet can do better than its demonstrations."""

from collections.abc import Callable

import numpy as np

from calibration.experiments.habit_table import MAX_STEPS, Attempt, HabitTable
from edge_runtime.worlds.interface import Floats

TIME_LIMIT = 12
"""A policy's steps. A demonstrator, who has no such limit, takes about 14."""
PACES = 0.35, 1.15
"""Each of a demonstrator's steps has a pace of its own, from this range."""


class TimedTable(HabitTable):
    """Demonstrators dawdle, and a policy that copies them mostly runs out of time."""

    def attempt(self, task: str, seed: int) -> Attempt:
        return Attempt(task, seed, self.action_dim, TIME_LIMIT)

    def demonstrate(
        self, task: str, seed: int, demonstrator: int
    ) -> tuple[Attempt, Callable[[], Floats]]:
        attempt, script = super().demonstrate(task, seed, demonstrator)
        attempt.limit, rng = MAX_STEPS, np.random.default_rng([seed, demonstrator, 2])

        def dawdling() -> Floats:
            action = script()
            action[:2] *= rng.uniform(*PACES)
            return action.clip(-1, 1)

        return attempt, dawdling
