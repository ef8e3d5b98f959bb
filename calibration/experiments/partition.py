"""Who holds which demonstrations, and which of them are to be deleted."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from calibration.experiments.scenario import Scenario
from coordinator.protocol.errors import MuteError
from coordinator.protocol.seeds import derive_seed
from coordinator.protocol.wire.messages import Selection
from edge_runtime.data.trajectory import Trajectory
from edge_runtime.importing.demonstrations import draw_tasks, from_files, scripted
from edge_runtime.worlds import World
from edge_runtime.worlds.loading import task_mix, tasks_in_use

Dealt = dict[str, list[Trajectory]]


@dataclass
class Partition:
    retained: Dealt = field(default_factory=lambda: defaultdict(list))
    forget: Dealt = field(default_factory=lambda: defaultdict(list))
    outsiders: list[Trajectory] = field(default_factory=list)
    """Drawn like the forget set, and given to no node: the membership attack's non-members."""


def deleted_task(scenario: Scenario, world: World) -> str | None:
    tasks = list(tasks_in_use(scenario.testbed, world))
    return tasks[-1] if scenario.granularity == "task" else None


def selection(scenario: Scenario, world: World, ids: list[str]) -> Selection:
    whole = deleted_task(scenario, world) or scenario.testbed.node_names[0]
    targets = tuple(ids) if scenario.granularity == "trajectory" else (whole,)
    return Selection(granularity=scenario.granularity, targets=targets)


def deal(scenario: Scenario, world: World) -> Partition:
    if len(scenario.testbed.nodes) < 2:
        raise MuteError("An experiment takes at least two nodes.")
    dealt = _from_files(scenario, world) if scenario.files else _from_script(scenario, world)
    if not any(dealt.forget.values()):
        raise MuteError("No demonstration fell to the forget set. Give more, or another seed.")
    return dealt


def script(
    scenario: Scenario, world: World, who: int, counts: Counter[str], *purpose: str
) -> list[Trajectory]:
    seed = derive_seed(scenario.testbed.seed, *purpose)
    return [t for task, n in counts.items() for t in scripted(world, task, n, who, seed)]


def _from_script(scenario: Scenario, world: World) -> Partition:
    """Each node has its own demonstrator. Deleted trajectories are by a guest on the first."""
    testbed, task, dealt = scenario.testbed, deleted_task(scenario, world), Partition()
    mixes = {node: task_mix(testbed, world, node) for node in testbed.node_names}
    owner = testbed.node_names[0]
    shares = {node: mix[task] if task else float(node == owner) for node, mix in mixes.items()}
    held = draw_tasks(_normalised(shares), scenario.forget, derive_seed(testbed.seed, "holders"))
    for who, (node, mix) in enumerate(mixes.items()):
        seed = derive_seed(testbed.seed, node, "cast")
        own = _normalised({name: share for name, share in mix.items() if name != task})
        doomed = draw_tasks({task: 1.0} if task else own, held[node], seed)
        dealt.forget[node] = script(scenario, world, who, doomed, node, "forget")
        dealt.outsiders += script(scenario, world, who, doomed, node, "outsiders")
        if node != owner or scenario.granularity != "client":
            host = who + (node == owner and scenario.granularity == "trajectory")
            kept = draw_tasks(own, scenario.retained, seed + 1)
            dealt.retained[node] = script(scenario, world, host, kept, node, "retained")
    return dealt


def _from_files(scenario: Scenario, world: World) -> Partition:
    """A task's demonstrations go to the nodes by their shares of it."""
    testbed, task, dealt = scenario.testbed, deleted_task(scenario, world), Partition()
    mixes = [task_mix(testbed, world, node) for node in testbed.node_names]
    rng = np.random.default_rng(derive_seed(testbed.seed, "cast"))
    for _, trajectory in from_files(scenario.files, testbed, world):
        odds = np.array([mix[trajectory.task] for mix in mixes]) + 1e-12
        who = int(rng.choice(len(mixes), p=odds / odds.sum()))
        doomed = {
            "trajectory": who == 0 and rng.random() < 0.5,
            "client": who == 0,
            "task": trajectory.task == task,
        }[scenario.granularity]
        (dealt.forget if doomed else dealt.retained)[testbed.node_names[who]].append(trajectory)
    return dealt


def _normalised(shares: dict[str, float]) -> dict[str, float]:
    whole = sum(shares.values()) + 1e-12 * len(shares)
    return {name: (share + 1e-12) / whole for name, share in shares.items()}
