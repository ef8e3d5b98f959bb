"""A scripted pick-and-place controller that reads the simulator's state. Lengths are in metres."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge_runtime.worlds.interface import Floats
from edge_runtime.worlds.libero.control import Doubles
from edge_runtime.worlds.libero.grasp import centre, hand_axes, plan_grasp
from edge_runtime.worlds.libero.simulator import IDLE, Simulator

OPEN, CLOSED = -1.0, 1.0
FULL_MOVE = 0.05
FULL_TURN_RAD = 0.5
"""What an action of 1 asks of LIBERO's controller."""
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
        "LIVING_ROOM_SCENE2_put_both_the_alphabet_soup_and_the_tomato_sauce_in_the_basket",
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


class _Arm:
    """Proportional control of a gripper that points down."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self.yaw_rad = 0.0
        self.fingers = OPEN

    def _action(self, target: Doubles) -> Floats:
        move = (target - self._simulator.gripper_position()) / FULL_MOVE
        wanted = hand_axes(self.yaw_rad) * [[1], [1], [-1]]
        turn = np.cross(self._simulator.gripper_rotation().T, wanted).sum(axis=0) / 2
        move /= max(1, np.abs(move).max())
        turn = np.clip(turn / FULL_TURN_RAD, -0.5, 0.5)
        return np.array([*move, *turn, self.fingers], dtype=np.float32)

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
    shape = simulator.shape(name)
    plan = plan_grasp(shape, simulator.obstacles(name))
    grasp, arm.yaw_rad = plan.point, plan.yaw_rad
    yield from arm.move(grasp + 0.09 * _UP, within=0.015)
    yield from arm.move(grasp, within=0.008)
    yield from arm.grip(CLOSED, grasp)

    bottom, destination = shape[..., 2].min(), simulator.shape(place)
    rim = destination[..., 2].max()
    hang = grasp[2] - bottom
    height = max(bottom, rim) + hang + habit.clearance
    lifted = np.array([*grasp[:2], height])
    yield from arm.move(lifted, within=0.03)
    if habit.detour:
        halfway = (grasp + centre(destination)) / 2
        yield from arm.move(np.array([halfway[0] + habit.detour, halfway[1], height]), within=0.04)

    offset = np.clip(simulator.gripper_position() - centre(simulator.shape(name)), -0.06, 0.06)
    above = np.array([*(centre(destination) + offset)[:2], height])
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
