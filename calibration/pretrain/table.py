"""Tabletop drivers with no habit: each draws a gate, a pace and a start anew.

They visit the pads and some numbered spots, and never the unmarked places.
"""

from collections.abc import Iterator

import numpy as np

from calibration.pretrain.lessons import Lesson
from edge_runtime.worlds import tabletop
from models.pi0.nano import CHUNK
from models.policy import Floats

_SPOTS = {
    f"spot{4 * row + column}": (0.08 + 0.28 * column, 0.6 + 0.18 * row)
    for row in range(3)
    for column in range(4)
}
_PLACES = [*tabletop.PADS.items(), *tabletop.PADS.items(), *_SPOTS.items()]
_PUSH = 0.35


def draw_errand(rng: np.random.Generator) -> tuple[str, tabletop.TabletopEpisode, int]:
    """An instruction, an episode of it, and a gate: any from the usual start, else the nearest."""
    place, goal = _PLACES[rng.integers(len(_PLACES))]
    gate = int(rng.integers(len(tabletop.GATES_X)))
    if rng.random() < 0.7:
        x, y = rng.uniform((0.42, 0.02), (0.58, 0.12))
    else:
        x, y = rng.uniform(0, 1, 2)
        gate = int(np.abs(np.array(tabletop.GATES_X) - x).argmin())
    return tabletop.instruction(place), tabletop.TabletopEpisode((x, y), goal), gate


def table_lessons(rng: np.random.Generator) -> Iterator[Lesson]:
    """Without end. A push between chunks makes the driver show the way back."""
    while True:
        instruction, episode, gate = draw_errand(rng)
        habit, over = tabletop.Habit(gate, rng.uniform(0.75, 1), tremor=0.04), False
        while not over:
            seen = episode.observe()
            actions: list[Floats] = []
            while len(actions) < CHUNK and not over:
                actions.append(tabletop.steer(episode, habit, rng))
                over = episode.step(actions[-1])
            chunk = np.stack(actions + actions[-1:] * (CHUNK - len(actions)))
            yield Lesson(seen.image, seen.state, instruction, chunk)
            episode.step(rng.normal(0, _PUSH, 2).astype(np.float32))
