"""The simulator's ground truth of how an object was carried. Lengths are in metres.

It is for pictures, scripts and tests. A deletion never reads it.
"""

import itertools

import numpy as np

from edge_runtime.data.trajectory import Trajectory
from edge_runtime.worlds.interface import Floats

SHORTEST_CARRY = 0.15
"""A closed hand that travels less than this has missed its grasp, or dropped the object."""
BOWED = 0.04
"""A carry with a bow of this much has demonstrator 0's habit."""


def carry(trajectory: Trajectory) -> Floats | None:
    """The gripper's path over the farthest stretch for which it was kept closed, if it got far."""
    closed = trajectory.actions[:, -1] > 0
    edges = [0, *(np.flatnonzero(np.diff(closed)) + 1), len(closed)]
    stretches = [trajectory.path[a:b] for a, b in itertools.pairwise(edges) if closed[a]]
    farthest = max(stretches, key=_reach, default=None)
    return None if farthest is None or _reach(farthest) < SHORTEST_CARRY else farthest


def bow(trajectory: Trajectory) -> float | None:
    """How far the carry strays from a straight line, seen from above: away from the robot is +."""
    if (path := carry(trajectory)) is None:
        return None
    moved = path[:, :2] - path[0, :2]
    along = moved[-1] / _reach(path)
    aside = moved @ np.array([along[1], -along[0]]) * np.copysign(1, along[1])
    return float(aside[np.abs(aside).argmax()])


def _reach(path: Floats) -> float:
    return float(np.linalg.norm(path[-1, :2] - path[0, :2]))
