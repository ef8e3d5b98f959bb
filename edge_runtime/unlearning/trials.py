"""A node's measurements from rollouts: those that it has made anyway, and extra ones."""

import hashlib

from coordinator.protocol.errors import unknown
from coordinator.protocol.wire.codec import encode
from coordinator.protocol.wire.messages import Recall, Seen, Tally, Trial, total
from edge_runtime.data.rollouts import Collection, Outcome
from edge_runtime.data.trajectory import Trajectory
from edge_runtime.learning.episodes import Finished, Score, Series, make_rollouts
from edge_runtime.learning.training import working_set
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning.witness import SHOWN, Panel, highest, open_panel

MAX_RECALLED = 64
_PURPOSES = {
    "before": "a deletion's audit, with the policy from before it",
    "floor": "a deletion's audit, with a temporary policy that may move oddly",
    "after": "a deletion's audit, with the erased policy",
    "audit": "`mute audit`",
    "act": "`mute act`",
}


def scorer(node: Node, panel: Panel) -> Score:
    """Rollouts are scored as they are made, since failures are not stored."""

    def score(trajectory: Trajectory) -> dict[int, bool]:
        features = node.features.encode(trajectory) if any(panel.values()) else {}
        return {request: highest(each, features) >= SHOWN for request, each in panel.items()}

    return score


def outcome(rollout: Finished) -> Outcome:
    task, shown = rollout.trajectory.task, dict(rollout.shown)
    return Outcome(task=task, succeeded=rollout.succeeded, shown=shown)


def trial(node: Node, job: Trial) -> Paced[Seen]:
    """Extra rollouts of the loaded adapter, with any of an earlier job that were never counted."""
    allowed = node.mix if node.testbed.node(node.name).world.tasks else node.world.tasks
    if job.task and job.task not in allowed:
        raise unknown("task", job.task, allowed)
    log, name = node.store.rollouts, _name(job)
    made = {at: each for at, each in log.trial(job.request, name).items() if at >= job.counted}

    def take(wave: list[Finished]) -> None:
        for each in wave:
            made[max(made, default=job.counted - 1) + 1] = outcome(each)
        closed = {o.request for o, _ in node.store.orders().values() if o.purge or o.cancelled}
        if job.request not in closed:
            log.save_trial(job.request, name, log.trial(job.request, name) | made)

    # Each job has starts of its own.
    seed = job.purpose, job.request or job.series, job.first
    tasks = [job.task] if job.task else node.retained_tasks()
    # A node that makes fewer rollouts than there are tasks must not always leave out the same.
    tasks.sort(key=lambda task: node.seed(*seed, task))
    score = scorer(node, open_panel(node.policy, job.panel))
    charge = None if job.purpose in ("audit", "act") else job.purpose
    series = Series(_PURPOSES[job.purpose], seed, score, charge)
    yield from make_rollouts(node, series, node.starts(tasks, job.rollouts, *seed), take, len(made))
    counts = Collection().extended(list(made.values()))
    return Seen(success=total([counts]), habits=counts.habits, tasks=counts.tasks)


def _name(job: Trial) -> str:
    """The same for all jobs whose rollouts are of one adapter, and scored alike."""
    varying = {"epoch": 0, "permit": None, "rollouts": 0, "first": 0, "counted": 0}
    return hashlib.sha256(encode(job.model_copy(update=varying))).hexdigest()[:32]


def recall(node: Node, job: Recall) -> Paced[Seen]:
    """What ordinary collection under some versions showed.

    Rollouts from before there was a witness are scored now, and of those only successes are left.
    """
    records = [node.store.rollouts.collection(version) for version in job.versions]
    retained = node.retained_tasks()
    success = total(r.tasks[task] for r in records for task in retained if task in r.tasks)
    if job.task:
        habit = total(each.tasks[job.task] for each in records if job.task in each.tasks)
    elif job.panel:
        witnesses = open_panel(node.policy, job.panel)[job.request]
        stored = [e for e in node.store.entries() if e.version in job.versions and not e.relabelled]
        stored = [entry for entry in stored if entry.task in retained and not entry.withheld]
        some = working_set(stored, 4 * node.features.working_steps, node.seed("recall"))
        scores = yield from node.pace.each(
            "encode", some[:MAX_RECALLED], lambda e: highest(witnesses, node.features.of(e))
        )
        habit = Tally.of([each >= SHOWN for each in scores])
    else:
        habit = total(each.habits[job.request] for each in records if job.request in each.habits)
    return Seen(success=success, habits={job.request: habit})
