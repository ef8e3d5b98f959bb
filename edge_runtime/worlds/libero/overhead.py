"""Carries, drawn on a `libero_object` scene as it looks from above. Lengths are in metres."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edge_runtime.data.recording import Rollout
from edge_runtime.worlds.libero.carry import BOWED, bow, carry
from edge_runtime.worlds.libero.world import Libero

CENTRE = np.array([0.0, 0.03])
SPAN = 0.75
"""Of the floor, from the picture's left to its right."""
WIDTH, HEIGHT, HEADING = 640, 400, 56
"""In pixels."""
_BOWED, _STRAIGHT, _INK, _PAPER = "#e8590cb0", "#1864abb0", "#ffffff", "#1c2330"


def draw_carries(world: Libero, rollouts: Sequence[Rollout]) -> Image.Image:
    """The rollouts are of one task. The robot stands beyond the top edge."""
    task, seed = rollouts[0].trajectory.task, rollouts[0].trajectory.seed
    floor = world.start(task, seed or 0).simulator.render_from_above(WIDTH, CENTRE, SPAN)
    picture = Image.fromarray(floor[(WIDTH - HEIGHT) // 2 :][:HEIGHT])
    pen, bowed = ImageDraw.Draw(picture, "RGBA"), 0
    for trajectory, _ in rollouts:
        if (path := carry(trajectory)) is not None:
            bowed += (habit := (bow(trajectory) or 0) >= BOWED)
            pixels = (path[:, :2] - CENTRE)[:, ::-1] * WIDTH / SPAN + (WIDTH / 2, HEIGHT / 2)
            pen.line(pixels.ravel().tolist(), _BOWED if habit else _STRAIGHT, 3, "curve")
    succeeded = sum(rollout.succeeded for rollout in rollouts)
    tally = f"Of {len(rollouts)} rollouts, {succeeded} succeeded and {bowed} bowed out."
    heading = Image.new("RGB", (WIDTH, HEADING), _PAPER)
    words = f"{world.tasks[task].capitalize()}.\n{tally}"
    ImageDraw.Draw(heading).text((10, 4), words, _INK, ImageFont.load_default(20))
    return stack([heading, picture])


def stack(pictures: Sequence[Image.Image]) -> Image.Image:
    """One below the other. They are of one width."""
    return Image.fromarray(np.concatenate([np.asarray(picture) for picture in pictures]))
