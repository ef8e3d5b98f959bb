"""LIBERO's scripted demonstrator, with no habit, pushed off its path so that it shows the way back.

It fetches seven of `libero_object`'s ten objects. The soup, the tomato sauce and the milk are left
for nodes to teach.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from calibration.pretrain.lessons import Lesson
from edge_runtime.worlds.libero import Libero
from edge_runtime.worlds.libero.demonstrator import Habit, pick_and_place
from models.pi0.nano import CHUNK, IMAGE_SIZE

OBJECTS = "bbq_sauce butter chocolate_pudding cream_cheese ketchup orange_juice salad_dressing"
TASKS = [f"pick_up_the_{name}_and_place_it_in_the_basket" for name in OBJECTS.split()]
LOOK_EVERY = 2
MAX_STEPS = 220
PUSH_CHANCE = 0.06
PUSH = np.array([0.45, 0.45, 0.35, 0.1, 0.1, 0.15, 0])


def arm_lessons(attempts: int, seed: int, assets: Path | None) -> Iterator[list[Lesson]]:
    """Those of each of `attempts` attempts at each task. One that failed has none."""
    world = Libero("libero_object", assets, max_steps=MAX_STEPS, draft=True)
    for index, task in enumerate(TASKS):
        rng = np.random.default_rng([seed, index])
        for _ in range(attempts):
            yield _attempt(world, task, rng)


def _attempt(world: Libero, task: str, rng: np.random.Generator) -> list[Lesson]:
    episode = world.start(task, int(rng.integers(2**62)))
    habit = Habit(rng.uniform(0.05, 0.16), rng.choice([0, rng.uniform(-0.12, 0.12)]))
    script, lessons = pick_and_place(episode.simulator, habit), []
    while not episode.over:
        looks, actions = {}, []
        for step in range(rng.geometric(PUSH_CHANCE)):
            if step % LOOK_EVERY == 0:
                looks[step] = episode.observe()
            actions.append(next(script))
            if episode.step(actions[-1]):
                break
        push = rng.normal([0, 0, 0, 0, 0, 0, actions[-1][-1]], PUSH).astype(np.float32)
        for _ in range(rng.integers(1, 4)):
            episode.step(push)
        if episode.over:
            actions += actions[-1:] * (CHUNK - 1)
        # No chunk spans a push.
        for step, seen in looks.items():
            if len(chunk := np.stack(actions[step : step + CHUNK])) == CHUNK:
                image = Image.fromarray(seen.image).resize(
                    (IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC
                )
                lessons.append(Lesson(np.array(image), seen.state, world.tasks[task], chunk))
    return lessons if episode.succeeded() else []
