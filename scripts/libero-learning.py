"""The table in docs/libero.md: `pi0-nano` learns three tasks, with and without its own rollouts.

    scripts/libero-learning.py DIR [SEED]

MUTE_LIBERO_ASSETS names a folder of LIBERO's assets, which otherwise come from the Hugging Face
hub. Run again on the same DIR, it resumes.
"""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import torch
from scipy.stats import binomtest

from calibration.in_process import InProcessTestbed
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.host.commandline import say
from coordinator.protocol.host.storage import write_durably
from coordinator.protocol.seeds import derive_seed
from edge_runtime.importing.demonstrations import keep, scripted
from edge_runtime.learning.rollout import roll_out
from edge_runtime.node import Node
from edge_runtime.worlds import World
from edge_runtime.worlds.libero import Libero

REPORTED_SEED = 102
"""Tuning uses seeds below 100."""
OBJECTS = ("alphabet_soup", "tomato_sauce", "milk")
TASKS = [f"pick_up_the_{name}_and_place_it_in_the_basket" for name in OBJECTS]
TRAINING = {"steps": 60, "rollouts": 12, "shared_tasks": 1, "holdout": 0}
WARMUP_ROUNDS, ROUNDS = 1, 11
QUICK = 110
"""The step limit of collection. Demonstrations take nearly that long, so a copy often misses it."""
STARTS = 30
"""Held out, for each task. Every row of the table has the same ones."""

Steps = int | None
"""How many a rollout took to succeed. None if it failed within the benchmark's limit."""
Trial = Callable[[str, int], Steps]


def world_options() -> dict:
    assets = os.environ.get("MUTE_LIBERO_ASSETS")
    return {"suite": "libero_object", "draft": True, "assets": assets and Path(assets).resolve()}


def open_testbed(folder: Path, seed: int, **training: int) -> InProcessTestbed:
    options = world_options() | {"max_steps": QUICK}
    config = {
        "seed": seed,
        "state_dir": folder,
        "backbone": "pi0-nano",
        "world": {"name": "libero", "tasks": TASKS, "options": options},
        "training": TRAINING | {"warmup_rounds": WARMUP_ROUNDS} | training,
        "nodes": [{"name": "node-1"}, {"name": "node-2"}],
    }
    return InProcessTestbed(Testbed.model_validate(config), folder)


def train(testbed: InProcessTestbed) -> None:
    """`node-1` has one demonstration of each task, and `node-2` has none."""
    ledger, node = testbed.ledger, testbed.agents["node-1"].node
    if not ledger.round:
        for task in TASKS:
            shown = scripted(node.world, task, 1, 0, node.seed("shown"), node.policy.replan)
            keep(node.testbed, node.name, (("script", each) for each in shown))
    for number in range(ledger.round + 1, ROUNDS + 1):
        testbed.run(1)
        if ledger.round != number:
            sys.exit(f"Round {number} did not finish.")
        tally = ledger.last_rollouts()
        say(f"Round {number}: {tally.hits} of {tally.rollouts} rollouts passed the verifier.")


class Still:
    """A world whose camera is stuck on the first frame of each episode."""

    def __init__(self, world: World) -> None:
        self._world, self.tasks = world, world.tasks

    def start(self, task: str, seed: int):
        episode = self._world.start(task, seed)
        observe, first = episode.observe, episode.observe().image
        episode.observe = lambda: replace(observe(), image=first)
        return episode


def follows(testbed: InProcessTestbed, version: int, world: World, task: str, seed: int) -> Steps:
    policy = testbed.agents["node-1"].node.policy
    policy.head.load(testbed.ledger.files.version(version))
    [rollout] = roll_out(policy, world, [(task, seed)], torch.Generator().manual_seed(seed))
    return len(rollout.trajectory.actions) if rollout.succeeded else None


def replays(node: Node, world: World, task: str, seed: int) -> Steps:
    """No policy: a demonstration's actions, played blind, and then a second of rest."""
    entry = next(e for e in node.store.entries() if e.task == task and e.origin == "demonstration")
    actions, episode = node.store.load(entry).actions, world.start(task, seed)
    for step, action in enumerate([*actions, *[actions[-1] * [0, 0, 0, 0, 0, 0, 1]] * 20], 1):
        if episode.step(action) and episode.succeeded():
            return step
    return None


def measure(file: Path, seed: int, trials: dict[str, Trial]) -> dict[str, dict[str, list[Steps]]]:
    """A task at a time, since changing scene is slow."""
    results = json.loads(file.read_text()) if file.exists() else {}
    for task in TASKS:
        starts = [derive_seed(seed, "held out", task, index) for index in range(STARTS)]
        for name, trial in trials.items():
            if task not in results.setdefault(name, {}):
                results[name][task] = [trial(task, start) for start in starts]
                write_durably(file, json.dumps(results).encode())
                say(f"{name}, {task}: {sum(map(bool, results[name][task]))} of {STARTS}.")
    return results


def rate(hits: int) -> str:
    rollouts = STARTS * len(TASKS)
    low, high = binomtest(hits, rollouts).proportion_ci(method="wilson")
    return f"{hits / rollouts:.2f} ({low:.2f}-{high:.2f})"


def row(name: str, results: dict[str, list[Steps]]) -> str:
    by_task = [[steps for steps in results[task] if steps] for task in TASKS]
    taken = [steps for each in by_task for steps in each]
    cells = [
        name,
        ", ".join(str(len(each)) for each in by_task),
        rate(len(taken)),
        rate(sum(steps <= QUICK for steps in taken)),
        f"{median(taken):g}" if taken else "",
    ]
    return f"| {' | '.join(cells)} |"


def main(folder: Path, seed: int) -> None:
    torch.set_num_threads(1)
    fleet = open_testbed(folder / "collecting", seed)
    control = open_testbed(folder / "control", seed, rollouts=0)
    train(fleet)
    train(control)
    node, halfway = fleet.agents["node-1"].node, (WARMUP_ROUNDS + ROUNDS) // 2
    for testbed in fleet, control:
        testbed.agents["node-1"].node.equip()
    world = Libero(**world_options())
    trials: dict[str, Trial] = {
        "Bare backbone": partial(follows, fleet, 0, world),
        f"Round {WARMUP_ROUNDS}, the warm-up": partial(follows, fleet, WARMUP_ROUNDS, world),
        f"Round {halfway}": partial(follows, fleet, halfway, world),
        f"Round {ROUNDS}": partial(follows, fleet, ROUNDS, world),
        f"Round {ROUNDS}, no collection": partial(follows, control, ROUNDS, world),
        f"Round {ROUNDS}, camera stuck": partial(follows, fleet, ROUNDS, Still(world)),
        "One demonstration, replayed blind": partial(replays, node, world),
    }
    for name, results in measure(folder / "steps.json", seed, trials).items():
        print(row(name, results))


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    chosen = int(sys.argv[2]) if sys.argv[2:] else REPORTED_SEED
    main(Path(sys.argv[1]).resolve() / f"seed-{chosen}", chosen)
