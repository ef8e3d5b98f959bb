"""Whether a rollout retraces a recorded path. It needs the gripper's positions and no more."""

from collections.abc import Sequence

import numpy as np

from edge_runtime.worlds.interface import Floats

POINTS = 16
TOLERANCE = 0.13
"""How far a match may stray, at its worst point, as a share of the recorded path's length."""


def _distances_along(path: Floats) -> Floats:
    strides = np.linalg.norm(np.diff(path, axis=0, prepend=path[:1]), axis=1)
    return np.cumsum(strides, dtype=np.float32)


def resample(path: Floats) -> Floats:
    """Points at equal distances along the path, so that pace and pauses do not matter."""
    along = _distances_along(path)
    marks = np.linspace(0, along[-1], POINTS)
    return np.stack([np.interp(marks, along, axis) for axis in path.T], axis=1, dtype=np.float32)


class Routes:
    """Some recorded paths."""

    def __init__(self, paths: Sequence[Floats]) -> None:
        self._points = np.stack([resample(path) for path in paths])
        self._reach = TOLERANCE * np.array([_distances_along(path)[-1] for path in paths])

    def match(self, path: Floats) -> bool:
        return self.matches(path) > 0

    def matches(self, path: Floats) -> int:
        """How many of them `path` retraces."""
        strays = np.linalg.norm(self._points - resample(path), axis=2).max(axis=1)
        return int((strays <= self._reach).sum())
