"""Rolling out the deployed adapter, and keeping what the verifier accepts."""

import numpy as np

from coordinator.protocol.messages import Tally
from edge_runtime.node import Node
from edge_runtime.recording import Start
from edge_runtime.store import Entry


def collect(node: Node, version: int, recollect: bool) -> Tally:
    """A round's rollouts, and replacements for quarantined ones. It is done once a version."""
    store = node.store
    if done := store.collection(version):
        return done
    owed = _owed(node, version) if recollect else {}
    starts = _own_work(node, version) + list(owed)
    successes = 0
    for trajectory, succeeded in node.roll_out(starts, "collect", version):
        if not succeeded:
            continue
        successes += 1
        with store.transaction():
            store.add(trajectory, "", version, node.testbed.training.holdout)
            if replaced := owed.get((trajectory.task, trajectory.seed or 0)):
                store.mark_replaced(replaced, by=trajectory.id)
    tally = Tally(hits=successes, rollouts=len(starts))
    store.record_collection(version, tally)
    return tally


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


def _owed(node: Node, version: int) -> dict[Start, Entry]:
    """A fresh start of the same task for some of the quarantined trajectories not yet replaced."""
    tasks = node.retained_tasks()
    owed = [
        entry
        for entry in node.store.entries()
        if entry.state == "quarantined" and entry.replaced_by is None and entry.task in tasks
    ]
    return {
        (entry.task, node.seed("recollect", version, entry.id)): entry
        for entry in owed[: node.testbed.deletion.recollect_rollouts]
    }
