import numpy as np
import pytest

from edge_runtime.data.trajectory import Trajectory
from edge_runtime.worlds.libero.carry import bow

OPEN, CLOSED = -1, 1


def visiting(*stops):
    """Each stop is x, y and the gripper's command."""
    states = np.array([(x, y, 0.2) for x, y, _ in stops], np.float32)
    actions = np.array([(0,) * 6 + (fingers,) for *_, fingers in stops], np.float32)
    return Trajectory("task", 0, np.zeros((len(stops), 1, 1, 3), np.uint8), states, actions)


@pytest.mark.parametrize("detour", [0.1, 0, -0.07])
@pytest.mark.parametrize("end", [0.25, -0.25])
def test_a_bow_away_from_the_robot_is_positive_whichever_way_the_carry_goes(detour, end):
    carried = (0, -end, CLOSED), (detour, 0, CLOSED), (0, end, CLOSED)
    assert bow(visiting((0.5, 0, OPEN), *carried, (0.5, end, OPEN))) == pytest.approx(detour)


def test_a_slanted_straight_line_has_no_bow():
    slanted = visiting((0, 0, CLOSED), (0.1, 0.2, CLOSED), (0.2, 0.4, CLOSED))
    assert bow(slanted) == pytest.approx(0, abs=1e-6)


def test_a_missed_grasp_is_no_carry():
    missed = (0, 0, CLOSED), (0.1, 0.02, CLOSED), (0, 0.04, CLOSED), (0, 0, OPEN)
    assert bow(visiting(*missed)) is None
    assert bow(visiting((0, 0, OPEN), (0, 0.4, OPEN))) is None
    assert bow(visiting(*missed, (0, 0, CLOSED), (0, 0.4, CLOSED))) == 0
