"""The table in docs/libero.md: what a fleet gains from its rollouts, and what a deletion keeps.

    scripts/libero-keeps.py DIR SEED...

MUTE_LIBERO_ASSETS names a folder of LIBERO's assets, which otherwise come from the Hugging Face
hub. Run again on the same DIR, it skips the runs that it has finished.
"""

import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch

from calibration.experiments.timed_libero import TimedLibero
from calibration.in_process import InProcessTestbed
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.host.commandline import say
from coordinator.protocol.host.storage import write_durably
from coordinator.protocol.wire.messages import Selection, Tally, total
from edge_runtime.importing.demonstrations import keep, scripted
from edge_runtime.learning.rollout import roll_out

TASK = "pick_up_the_alphabet_soup_and_place_it_in_the_basket"
TIME_LIMIT = 138
WARMUP_ROUNDS, ROUNDS, WATCH_ROUNDS = 4, 11, 2
GUEST, HOSTS = 14, 6
"""Demonstrations: the guest's on node-1, and others' on node-2."""
POOLED = 2
"""The rounds whose rollouts make one figure."""


def open_testbed(folder: Path, seed: int, rollouts: int = 12) -> InProcessTestbed:
    assets = os.environ.get("MUTE_LIBERO_ASSETS")
    options = {"time_limit": TIME_LIMIT, "assets": assets and Path(assets).resolve()}
    training = {"warmup_rounds": WARMUP_ROUNDS, "rollouts": rollouts, "prefer_quick": 3}
    config = {
        "seed": seed,
        "state_dir": folder,
        "journal": folder,
        "backbone": "pi0-nano",
        "world": {"name": f"{TimedLibero.__module__}:TimedLibero", "tasks": [TASK]}
        | {"options": options},
        "training": training | {"steps": 60},
        "deletion": {"watch_rounds": WATCH_ROUNDS, "sr_rollouts": 8, "fsr_rollouts": 64},
        "nodes": [{"name": "node-1"}, {"name": "node-2"}],
    }
    return InProcessTestbed(Testbed.model_validate(config), folder, lambda: 0.0)


def course(fleet: InProcessTestbed, since: int = 0) -> dict:
    """By round: its successes and rollouts, and how many successes truly have the habit."""
    habits = defaultdict(list)
    for store in (agent.node.store for agent in fleet.agents.values()):
        for entry in store.entries():
            if entry.origin == "collected" and not entry.relabelled:
                habits[entry.version + 1].append(TimedLibero.shows(store.load(entry)))
    rows = [(v, row) for v, row in enumerate(fleet.ledger.timeline()) if v > since and row.rollouts]
    return {
        "success": [dict(row.tally) for _, row in rows],
        "habit": [dict(Tally.of(habits[version])) for version, _ in rows],
    }


def record(folder: Path, seed: int) -> dict:
    """Also plays one demonstration's actions blind from other starts, with no time limit."""
    fleet = open_testbed(folder, seed)
    world = fleet.agents["node-1"].node.world
    for node, who, count in ("node-1", 0, GUEST), ("node-2", 1, HOSTS):
        shown = list(scripted(world, TASK, count, who, seed, stride=4))
        keep(fleet.fleet.testbed, node, (("script", each) for each in shown))

    def replay(start: int) -> bool:
        episode, _ = world.demonstrate(TASK, 1000 * seed + start, 1)
        rest = [shown[start % HOSTS].actions[-1] * [0, 0, 0, 0, 0, 0, 1]] * 20
        return any(map(episode.step, [*shown[start % HOSTS].actions, *rest]))

    return {"success": [dict(Tally.of([replay(start) for start in range(2 * HOSTS)]))]}


def control(folder: Path, seed: int) -> dict:
    fleet = open_testbed(folder, seed, rollouts=0)
    fleet.run_to(ROUNDS)
    node, rng = fleet.agents["node-1"].node, torch.Generator().manual_seed(seed)
    node.policy.head.load(fleet.ledger.files.version(fleet.ledger.version))
    starts = node.starts([TASK], 24 * POOLED, "control")
    made = [roll_out(node.policy, node.world, [start], rng)[0] for start in starts]
    return {"success": [dict(Tally.of([each.succeeded for each in made]))]}


def history(folder: Path, seed: int) -> dict:
    fleet = open_testbed(folder, seed)
    fleet.run_to(ROUNDS)
    return course(fleet)


def deleting(method: str) -> Callable[[Path, int], dict]:
    def delete(folder: Path, seed: int) -> dict:
        fleet = open_testbed(folder, seed)
        fleet.fleet.sync()
        shown = (e for e in fleet.agents["node-1"].node.store.entries() if e.version is None)
        selection = Selection(granularity="trajectory", targets=tuple(e.id for e in shown))
        fleet.client.delete(selection, method, token="experiment")
        fleet.settle()
        resumed = fleet.ledger.requests()[0].attempt.watch_from or 0
        return course(fleet, resumed) | {"receipt": fleet.client.receipt(1).model_dump()}

    return delete


RUNS = {
    "replay": ("A demonstration, replayed blind", None, record),
    "control": ("The demonstrations alone", "replay", control),
    "history": ("With the fleet's own rollouts", "replay", history),
    "mute": ("After MUTE", "history", deleting("mute")),
    "rewind": ("After a rewind", "history", deleting("rewind")),
}
"""Each with its label, and the run that it goes on from."""


def result(folder: Path, seed: int, name: str) -> dict:
    _, start, run = RUNS[name]
    if not (file := folder / f"{name}.json").exists():
        shutil.rmtree(folder / name, ignore_errors=True)
        if start:
            shutil.copytree(folder / start, folder / name)
        write_durably(file, json.dumps(run(folder / name, seed)).encode())
        say(f"Seed {seed}: {name} is done.")
    return json.loads(file.read_bytes())


def row(seed: int, name: str, found: dict) -> str:
    cells = [str(seed), RUNS[name][0]]
    for figure in "success", "habit":
        pooled = total(Tally(**each) for each in found.get(figure, [])[-POOLED:])
        cells.append(f"{pooled.hits} of {pooled.rollouts}" if pooled.rollouts else "")
    receipt = found.get("receipt")
    cells.append(f"`{receipt['state']}`: `{receipt['findings']['behaviour']}`" if receipt else "")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    if len(sys.argv) < 3 or not all(each.isdecimal() for each in sys.argv[2:]):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    for seed in map(int, sys.argv[2:]):
        (runs := Path(sys.argv[1]).resolve() / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
        for name in RUNS:
            print(row(seed, name, result(runs, seed, name)), flush=True)
