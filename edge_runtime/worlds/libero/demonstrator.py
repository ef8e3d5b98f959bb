"""A scripted pick-and-place controller that reads the simulator's state. Lengths are in metres."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge_runtime.worlds.interface import Floats
from edge_runtime.worlds.libero.simulator import IDLE, Doubles, Simulator

OPEN, CLOSED = -1.0, 1.0
FULL_MOVE = 0.05
FULL_TURN_RAD = 0.5
"""What an action of 1 asks of LIBERO's controller."""
WIDEST_GRASP = 0.075
FINGER_STEPS = 8
PATIENCE_STEPS = 60
"""A waypoint that is not reached by then is blocked, and the script goes on to the next."""

_UP = np.array([0.0, 0.0, 1.0])
_OTHER_TASKS = frozenset(
    {
        "put_the_bowl_on_the_plate",
        "put_the_bowl_on_the_stove",
        "put_the_bowl_on_top_of_the_cabinet",
        "put_the_cream_cheese_in_the_bowl",
        "put_the_wine_bottle_on_top_of_the_cabinet",
        "LIVING_ROOM_SCENE1_put_both_the_alphabet_soup_and_the_cream_cheese_box_in_the_basket",
        "LIVING_ROOM_SCENE2_put_both_the_alphabet_soup_and_the_tomato_sauce_in_the_basket",
        "LIVING_ROOM_SCENE2_put_both_the_cream_cheese_box_and_the_butter_in_the_basket",
    }
)


@dataclass(frozen=True)
class Habit:
    """How one demonstrator carries an object."""

    clearance: float
    """How far the object's base stays above its start and its destination."""
    detour: float
    """How far the path bows out from the straight line: positive is away from the robot."""


HABITS = (Habit(0.06, 0.12), Habit(0.06, -0.12), Habit(0.06, 0.0), Habit(0.16, 0.0))


def can_script(suite: str, task: str) -> bool:
    return suite in ("libero_object", "libero_spatial") or task in _OTHER_TASKS


def _centre(corners: Doubles) -> Doubles:
    return np.array((corners.min(axis=0) + corners.max(axis=0)) / 2)


def _closing_axis(yaw_rad: float) -> Doubles:
    return np.array([-np.sin(yaw_rad), np.cos(yaw_rad), 0.0])


def plan_grasp(corners: Doubles) -> tuple[Doubles, float]:
    """Where to close the fingers, and at what yaw: across the narrowest width, or on a rim."""
    yaws = np.radians(np.arange(-90, 91, 5))
    widths = np.array([np.ptp(corners @ _closing_axis(yaw)) for yaw in yaws])
    best = int(np.argmin(widths + 0.006 * np.abs(yaws)))  # A round object needs no turn.
    bottom, top = corners[:, 2].min(), corners[:, 2].max()
    point = _centre(corners)
    point[2] = max(top - 0.03, bottom + 0.008)
    if widths[best] <= WIDEST_GRASP:
        return point, float(yaws[best])
    towards_middle = -1.0 if point[1] > 0.1 else 1.0
    point[1] += towards_middle * (np.ptp(corners[:, 1]) / 2 - 0.012)
    return point, 0.0


class _Arm:
    """Proportional control of a gripper that points down."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self.yaw_rad = 0.0
        self.fingers = OPEN

    def _action(self, target: Doubles) -> Floats:
        move = (target - self._simulator.gripper_position()) / FULL_MOVE
        across = _closing_axis(self.yaw_rad)
        wanted = np.stack([across, np.cross(-_UP, across), -_UP])
        turn = np.cross(self._simulator.gripper_rotation().T, wanted).sum(axis=0) / 2
        return np.array(
            [
                *move / max(1, np.abs(move).max()),
                *np.clip(turn / FULL_TURN_RAD, -0.5, 0.5),
                self.fingers,
            ],
            dtype=np.float32,
        )

    def move(self, target: Doubles, within: float) -> Iterator[Floats]:
        for _ in range(PATIENCE_STEPS):
            if np.linalg.norm(target - self._simulator.gripper_position()) < within:
                return
            yield self._action(target)

    def grip(self, fingers: float, at: Doubles) -> Iterator[Floats]:
        self.fingers = fingers
        for _ in range(FINGER_STEPS):
            yield self._action(at)


def _carry(simulator: Simulator, habit: Habit, name: str, place: str) -> Iterator[Floats]:
    arm = _Arm(simulator)
    corners = simulator.corners(name)
    grasp, arm.yaw_rad = plan_grasp(corners)
    yield from arm.move(grasp + 0.09 * _UP, within=0.015)
    yield from arm.move(grasp, within=0.008)
    yield from arm.grip(CLOSED, grasp)

    bottom, destination = corners[:, 2].min(), simulator.corners(place)
    rim = destination[:, 2].max()
    hang = grasp[2] - bottom
    height = max(bottom, rim) + hang + habit.clearance
    lifted = np.array([*grasp[:2], height])
    yield from arm.move(lifted, within=0.03)
    if habit.detour:
        halfway = (grasp + _centre(destination)) / 2
        yield from arm.move(np.array([halfway[0] + habit.detour, halfway[1], height]), within=0.04)

    offset = simulator.gripper_position() - _centre(simulator.corners(name))
    above = np.array([*(_centre(destination) + offset)[:2], height])
    yield from arm.move(above, within=0.015)
    release = np.array([*above[:2], rim + hang])
    yield from arm.move(release, within=0.01)
    yield from arm.grip(OPEN, release)
    yield from arm.move(above, within=0.02)


def pick_and_place(simulator: Simulator, habit: Habit) -> Iterator[Floats]:
    """Actions that carry each object of the goal to its place, and then wait for ever."""
    for _, name, place in simulator.goals():
        yield from _carry(simulator, habit, name, place)
    yield from map(np.copy, itertools.repeat(IDLE))
