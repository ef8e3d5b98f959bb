"""Habit tables with faulty sensors, or with long and noisy episodes."""

from dataclasses import replace

import numpy as np

from calibration.experiments.habit_table import HabitTable


class Sensed(HabitTable):
    """Its state reading is `gain` times the true one, plus `offset`."""

    def __init__(self, habit, gain=1.0):
        super().__init__(habit)
        self.gain, self.offset = gain, 0.0

    def attempt(self, task, seed):
        attempt = super().attempt(task, seed)
        observe = attempt.observe

        def sensed():
            seen = observe()
            return replace(seen, state=np.float32(self.gain) * seen.state + np.float32(self.offset))

        attempt.observe = sensed
        return attempt


class Long(HabitTable):
    """The gripper moves so slowly, and its reading jitters so, that a path is mostly noise."""

    STEPS, SLOWER = 580, 24

    def attempt(self, task, seed):
        attempt, rng = super().attempt(task, seed), np.random.default_rng(seed)
        observe, steps = attempt.observe, iter(range(1, self.STEPS + 1))

        def jittery():
            seen = observe()
            return replace(seen, state=seen.state + rng.normal(0, 0.01, 3).astype(np.float32))

        def step(action):
            if not attempt.succeeded():
                attempt.table.step(action[:2] / self.SLOWER)
            return next(steps) == self.STEPS

        attempt.observe, attempt.step = jittery, step
        return attempt
