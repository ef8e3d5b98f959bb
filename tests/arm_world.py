"""A world with LIBERO's state, actions and two cameras, and no physics. Any attempt succeeds."""

import numpy as np

from edge_runtime.worlds import Observation
from edge_runtime.worlds.tabletop import render


class Arm:
    action_dim = 7
    parallel = 1

    def __init__(self, steps=7):
        self.tasks = {"red": "push the red block", "blue": "push the blue block"}
        self._steps = steps

    def start(self, task, seed):
        self._state = np.random.default_rng(seed).uniform(0.4, 0.6, 8).astype(np.float32)
        self._left = self._steps
        return self

    def demonstrate(self, task, seed, demonstrator):
        action = np.random.default_rng(demonstrator).uniform(-0.5, 0.5, 7).astype(np.float32)
        return self.start(task, seed), lambda: action

    def observe(self):
        return Observation(render(self._state[:2]), self._state, render(self._state[1:3]))

    def step(self, action):
        self._state[:7] += 0.05 * action
        self._left -= 1
        return self._left == 0

    def succeeded(self):
        return True
