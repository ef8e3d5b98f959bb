"""Where a gripper that points down can take hold of an object. Lengths are in metres.

A shape is an array of boxes, each given by its eight corners.
"""

from dataclasses import dataclass

import numpy as np

from edge_runtime.worlds.libero.control import Doubles

WIDEST_GRASP = 0.075
RIM_INSET = 0.012

_HAND = np.array(
    [
        [[-0.06, -0.015, -0.012], [0.06, 0.015, 0.03]],
        [[-0.11, -0.04, 0.025], [0.11, 0.04, 0.15]],
    ]
)
"""The lowest and highest corner of the open fingers and of the palm, in `hand_axes`."""


@dataclass(frozen=True)
class Grasp:
    point: Doubles
    yaw_rad: float


def centre(shape: Doubles) -> Doubles:
    return np.array((shape.min(axis=(0, 1)) + shape.max(axis=(0, 1))) / 2)


def hand_axes(yaw_rad: float) -> Doubles:
    """As rows: the line that the fingers close along, the level line across it, and up."""
    sin, cos = np.sin(yaw_rad), np.cos(yaw_rad)
    return np.array([[-sin, cos, 0], [cos, sin, 0], [0, 0, 1]])


def _collision_depth(grasp: Grasp, obstacles: Doubles) -> float:
    boxes = (obstacles - grasp.point) @ hand_axes(grasp.yaw_rad).T
    overlap = np.minimum(
        boxes.max(axis=1)[:, None] - _HAND[:, 0], _HAND[:, 1] - boxes.min(axis=1)[:, None]
    )
    return float(overlap.min(axis=-1).max(initial=0))


def plan_grasp(shape: Doubles, obstacles: Doubles) -> Grasp:
    """Across a narrow width or, where there is none, on a rim; clear of what stands nearby."""
    point = centre(shape)
    point[2] = max(shape[..., 2].max() - 0.03, shape[..., 2].min() + 0.008)
    widths = {yaw: np.ptp(shape @ hand_axes(yaw)[0]) for yaw in np.radians(range(-90, 91, 5))}
    grasps = [Grasp(point, yaw) for yaw, width in widths.items() if width <= WIDEST_GRASP] or [
        Grasp(point + side * (width / 2 - RIM_INSET) * hand_axes(yaw)[0], yaw)
        for yaw, width in widths.items()
        for side in (1, -1)
    ]

    def cost(grasp: Grasp) -> float:
        """A turn has a small price, so that a round object is taken without one."""
        turn = 0.01 * abs(grasp.yaw_rad)
        return float(5 * _collision_depth(grasp, obstacles) + widths[grasp.yaw_rad] + turn)

    return min(grasps, key=cost)
