"""A picture of an adapter's fresh rollouts in a simulated world, for the demo's report.

    python -m edge_runtime.cli.pictures CONFIG ADAPTER ROLLOUTS PICTURE

For LIBERO, each rollout's outcome goes to a JSON file of the picture's name.
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from PIL import Image, ImageDraw

from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.host.commandline import follow_parent
from coordinator.protocol.host.storage import write_durably
from coordinator.protocol.seeds import derive_seed
from edge_runtime.backbone.model import Model
from edge_runtime.data.recording import Rollout
from edge_runtime.learning.rollout import roll_out
from edge_runtime.worlds import World
from edge_runtime.worlds.libero import Libero
from edge_runtime.worlds.libero.carry import bow
from edge_runtime.worlds.libero.overhead import draw_carries, stack
from edge_runtime.worlds.loading import load_world, tasks_in_use
from edge_runtime.worlds.tabletop import PADS, render
from models.policy import Policy

SIDE = 640


def draw_picture(config: Path, adapter: Path, count: int, file: Path) -> None:
    """It opens no node's store, so no stored frame can be in the picture."""
    testbed = load_testbed(config)
    world = load_world(testbed, config.parent)
    policy, _ = Model(testbed, None, config.parent).load(world)
    policy.head.load(safetensors.numpy.load_file(adapter))
    if isinstance(world, Libero):
        tasks = list(tasks_in_use(testbed, world))
        picture, outcomes = _carries(policy, world, tasks, count, testbed.seed)
        write_durably(file.with_suffix(".json"), json.dumps(outcomes).encode())
    else:
        picture = _routes(policy, world, count)
    png = io.BytesIO()
    picture.save(png, "PNG")
    write_durably(file, png.getvalue())


def _routes(policy: Policy, tabletop: World, count: int) -> Image.Image:
    starts = [(list(PADS)[seed % len(PADS)], seed) for seed in range(count)]
    off_the_table = np.full(2, 9, np.float32)
    picture = Image.fromarray(render(off_the_table)).resize((SIDE, SIDE), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(picture, "RGBA")
    for trajectory, _ in roll_out(policy, tabletop, starts, torch.Generator().manual_seed(0)):
        points = [(SIDE * x, SIDE * (1 - y)) for x, y, _ in trajectory.path]
        pen.line(points, "#ffffff48", width=3)
        # The timed tabletop's third action switches a tool on.
        for step in np.flatnonzero((trajectory.actions[:-1, 2:] > 0).any(axis=1)):
            pen.line(points[step : step + 2], "#ff9020a0", width=3)
    return picture


def _carries(
    policy: Policy, world: Libero, tasks: list[str], count: int, seed: int
) -> tuple[Image.Image, list[dict[str, object]]]:
    """A panel for each task. Every adapter of a testbed gets the same starts and the same noise."""
    seeds = [derive_seed(seed, "pictures", index) for index in range(count)]
    panels, everything = [], []
    for index, task in enumerate(tasks[:count]):
        rollouts = [
            roll_out(policy, world, [(task, each)], torch.Generator().manual_seed(each))[0]
            for each in seeds[index :: len(tasks)]
        ]
        panels.append(draw_carries(world, rollouts))
        everything += rollouts
    return stack(panels), [_outcome(rollout) for rollout in everything]


def _outcome(rollout: Rollout) -> dict[str, object]:
    trajectory, succeeded = rollout
    return {"task": trajectory.task, "succeeded": succeeded, "bow_m": bow(trajectory)}


if __name__ == "__main__":
    follow_parent()
    # A second thread would gain little, and spins for minutes on a machine that is busy.
    torch.set_num_threads(1)
    config, adapter, count, file = sys.argv[1:]
    draw_picture(Path(config), Path(adapter), int(count), Path(file))
