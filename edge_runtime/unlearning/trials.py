"""A node's measurements from rollouts: those that it has made anyway, and extra ones."""

from coordinator.protocol.wire.messages import Recall, Seen, Tally, Trial, total
from edge_runtime.data.recording import Rollout
from edge_runtime.data.store import Collection
from edge_runtime.learning.training import working_set
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning.witness import SHOWN, Panel, highest, open_panel

MAX_RECALLED = 64


class Scorer:
    """Counts rollouts as they are made, failures included, since those are not stored."""

    def __init__(self, node: Node, panel: Panel) -> None:
        self._node, self._panel = node, panel
        self._succeeded: dict[str, list[bool]] = {}
        self._shown: dict[int, list[bool]] = {request: [] for request in panel}

    def add(self, rollout: Rollout) -> None:
        trajectory, succeeded = rollout
        self._succeeded.setdefault(trajectory.task, []).append(succeeded)
        features = self._node.features.encode(trajectory) if any(self._panel.values()) else {}
        for request, witnesses in self._panel.items():
            self._shown[request].append(highest(witnesses, features) >= SHOWN)

    def counts(self) -> Collection:
        tasks = {task: Tally.of(each) for task, each in self._succeeded.items()}
        habits = {request: Tally.of(each) for request, each in self._shown.items()}
        return Collection(**total(tasks.values()).model_dump(), tasks=tasks, habits=habits)


def trial(node: Node, job: Trial) -> Paced[Seen]:
    """Extra rollouts of the loaded adapter. Each job has starts of its own."""
    seed = job.purpose, job.request or 0, job.first
    tasks = [job.task] if job.task else node.retained_tasks()
    # A node that makes fewer rollouts than there are tasks must not always leave out the same.
    tasks.sort(key=lambda task: node.seed(*seed, task))
    scorer = Scorer(node, open_panel(node.policy, job.panel))
    starts = node.starts(tasks, job.rollouts, *seed)
    yield from node.roll_out(starts, scorer.add, *seed, charge=job.purpose)
    counts = scorer.counts()
    return Seen(success=total(counts.tasks.values()), habits=counts.habits)


def recall(node: Node, job: Recall) -> Paced[Seen]:
    """What ordinary collection under some versions showed.

    Rollouts from before there was a witness are scored now, and of those only successes are left.
    """
    records = [each for version in job.versions if (each := node.store.collection(version))]
    retained = node.retained_tasks()
    success = total(r.tasks[task] for r in records for task in retained if task in r.tasks)
    if job.task:
        habit = total(each.tasks[job.task] for each in records if job.task in each.tasks)
    elif job.panel:
        witnesses = open_panel(node.policy, job.panel)[job.request]
        stored = [entry for entry in node.store.entries() if entry.version in job.versions]
        stored = [entry for entry in stored if entry.task in retained and not entry.withheld]
        some = working_set(stored, 4 * node.features.working_steps, node.seed("recall"))
        scores = yield from node.pace.each(
            "encode", some[:MAX_RECALLED], lambda e: highest(witnesses, node.features.of(e))
        )
        habit = Tally.of([each >= SHOWN for each in scores])
    else:
        habit = total(each.habits[job.request] for each in records if job.request in each.habits)
    return Seen(success=success, habits={job.request: habit})
