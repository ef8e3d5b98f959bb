"""An experiment's own measurements, from its own copy of the forget set and on its own starts."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from calibration.experiments.habit_table import HabitTable
from coordinator.method.aggregation import flatten
from coordinator.method.evidence import Measurement
from coordinator.method.statistics import Sample
from coordinator.protocol.config.testbed import Node, Testbed
from coordinator.protocol.wire import panel
from coordinator.protocol.wire.codec import Adapter
from coordinator.protocol.wire.messages import Examined, Tally
from edge_runtime.agent.handlers import open_node
from edge_runtime.data.trajectory import Trajectory
from edge_runtime.learning.episodes import Finished, Series, make_rollouts
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import membership
from edge_runtime.unlearning.fitting import fit_witness
from edge_runtime.unlearning.forget_set import ForgetSet
from edge_runtime.unlearning.witness import SHOWN, highest, open_panel
from edge_runtime.worlds.tabletop import HABITS, Tabletop, gate_taken

T = TypeVar("T")
Shows = Callable[[Trajectory], bool]


class Target(NamedTuple):
    """What FSR counts: rollouts that show a habit, or successes at a deleted task."""

    shows: Shows | None = None
    task: str | None = None


class Judge:
    """A node outside the testbed, which holds the forget set and may read the ground truth."""

    def __init__(self, testbed: Testbed, config_folder: Path, folder: Path) -> None:
        changes = {
            "state_dir": folder,
            "nodes": (Node(name="judge", model=testbed.nodes[0].model),),
        }
        self.node = open_node(testbed.model_copy(update=changes), "judge", config_folder)
        self._sr_rollouts = testbed.deletion.sr_rollouts * len(testbed.nodes)
        self._fsr_rollouts = testbed.deletion.fsr_rollouts
        self._last_asked: object = None
        self._made: list[Finished] = []
        """The last rollouts, which serve both SR and FSR if those take as many."""

    def keep(self, forget: Iterable[Trajectory], outsiders: Iterable[Trajectory]) -> None:
        """The same ones are held out here as on a node, since their ids decide that."""
        store = self.node.store
        with store.transaction():
            for trajectory in forget:
                store.add(trajectory, "forget", None, self.node.testbed.training.holdout)
            for trajectory in outsiders:
                store.add(trajectory, "forget", None, holdout=1.0)

    def forget_set(self) -> ForgetSet:
        entries = self.node.store.entries()
        members = [entry for entry in entries if not entry.held_out]
        return ForgetSet(members, [entry for entry in entries if entry.held_out])

    def truth(self, demonstrator: int) -> Shows | None:
        """A scripted demonstrator's habit, if the simulator knows it."""
        world = self.node.world
        if isinstance(world, Tabletop):
            return lambda each: gate_taken(each.path) == HABITS[demonstrator].gate
        return world.kind.shows if isinstance(world, HabitTable) else None

    def witness(self, forget: ForgetSet, counterfactual: Adapter) -> Shows:
        """For want of a ground truth. Unlike the audit's, it starts from the counterfactual."""
        self._load(counterfactual)
        fitted = _whole(fit_witness(self.node, forget, counterfactual))
        found = {"judge": fitted.witness} if fitted.sighting.sees else {}
        packed = panel.pack({0: panel.Witnesses(counterfactual, found)})
        witnesses = open_panel(self.node.policy, packed)[0]
        return lambda each: highest(witnesses, self.node.features.encode(each)) >= SHOWN

    def fsr(self, adapter: Adapter, target: Target) -> Tally:
        tasks = [target.task] if target.task else self.node.retained_tasks()
        return self._count(adapter, tasks, self._fsr_rollouts, target.shows)

    def sr(self, adapter: Adapter) -> Tally:
        return self._count(adapter, self.node.retained_tasks(), self._sr_rollouts, None)

    def measure(self, adapter: Adapter, forget: ForgetSet, target: Target) -> Measurement:
        success, fsr = self.sr(adapter), self.fsr(adapter, target)
        self._load(adapter)
        return Measurement(
            success=Sample(**success.model_dump()),
            fsr=Sample(**fsr.model_dump()),
            findings={"judge": Examined(attack=_whole(membership.attack(self.node, forget)))},
        )

    def _count(
        self, adapter: Adapter, tasks: Sequence[str], rollouts: int, shows: Shows | None
    ) -> Tally:
        """The successes, or the rollouts that show a habit."""
        starts = self.node.starts(tasks, rollouts)
        if (asked := (flatten(adapter).tobytes(), starts)) != self._last_asked:
            self._load(adapter)
            self._last_asked, self._made = asked, []
            _whole(make_rollouts(self.node, Series("an experiment", ()), starts, self._made.extend))
        return Tally.of([shows(e.trajectory) if shows else e.succeeded for e in self._made])

    def _load(self, adapter: Adapter) -> None:
        self.node.equip()
        self.node.policy.head.load(adapter)


def _whole(work: Paced[T]) -> T:
    """A node with no budget never rests."""
    try:
        while True:
            next(work)
    except StopIteration as finished:
        result: T = finished.value
        return result
