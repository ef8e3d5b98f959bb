"""Rolling out the deployed adapter, and keeping what the verifier accepts."""

import numpy as np

from coordinator.protocol.wire.messages import Tally
from edge_runtime.data.recording import Rollout, Start
from edge_runtime.data.store import Entry
from edge_runtime.node import Node
from edge_runtime.power.pacing import until_rest
from edge_runtime.unlearning.trials import Scorer
from edge_runtime.unlearning.witness import Panel


def collect(node: Node, version: int, panel: Panel) -> Tally:
    """A round's rollouts, as far as the budget goes. It is done once for a version."""
    if done := node.store.collection(version):
        return done
    scorer, began_s = Scorer(node, panel), node.rollout_seconds

    def keep(rollout: Rollout) -> None:
        scorer.add(rollout)
        if rollout.succeeded:
            node.store.add(rollout.trajectory, "", version, node.testbed.training.holdout)

    until_rest(node.roll_out(_own_work(node, version), keep, "collect", version))
    done = scorer.counts().model_copy(update={"seconds": node.rollout_seconds - began_s})
    node.store.record_collection(version, done)
    return done


def _own_work(node: Node, version: int) -> list[Start]:
    """Tasks from the node's own mix, and a share from the whole testbed's."""
    training, tasks = node.testbed.training, node.retained_tasks()
    if not tasks:
        return []
    own = np.array([node.mix[task] for task in tasks]) + 1e-12
    odds = (1 - training.shared_tasks) * own / own.sum() + training.shared_tasks / len(tasks)
    rng = np.random.default_rng(node.seed("work", version))
    drawn = [tasks[index] for index in rng.choice(len(tasks), training.rollouts, p=odds)]
    return node.starts(drawn, len(drawn), "work", version)


def untried(node: Node, version: int) -> list[Entry]:
    """Quarantined trajectories of retained tasks that `version` has not yet tried to replace."""
    tasks = node.retained_tasks()
    return [
        e for e in node.store.entries() if e.owed and e.task in tasks and e.tried_under != version
    ]


def recollect(node: Node, version: int, idle: bool) -> None:
    """Replace some quarantined trajectories, on spare budget alone. The rest stay owed.

    Between rounds a version has one quota of attempts. An idle testbed asks for more.
    """
    quota = node.testbed.deletion.recollect_rollouts
    if not idle:
        quota -= sum(entry.tried_under == version for entry in node.store.entries())
    # In the order of their last try, so that a task that keeps failing holds up no other.
    owed = sorted(untried(node, version), key=lambda entry: entry.tried_under or 0)[: max(0, quota)]
    for request in sorted({entry.request or 0 for entry in owed}):
        node.pace.request = request
        _replace(node, version, [entry for entry in owed if entry.request == request])


def _replace(node: Node, version: int, entries: list[Entry]) -> None:
    store, holdout = node.store, node.testbed.training.holdout
    by_seed: dict[int | None, Entry] = {}
    starts = []
    for entry in entries:
        seed = node.seed("recollect", version, entry.id)
        by_seed[seed] = entry
        starts.append((entry.task, seed))

    def keep(rollout: Rollout) -> None:
        trajectory, succeeded = rollout
        with store.transaction():
            kept = succeeded and store.add(trajectory, "", version, holdout) == "added"
            store.mark_tried(by_seed[trajectory.seed], version, trajectory.id if kept else None)

    until_rest(node.roll_out(starts, keep, "recollect", version, entries[0].id, charge="recollect"))
