"""An experiment's own measurements, from its own copy of the forget set and on its own starts."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from coordinator.protocol.codec import Adapter
from coordinator.protocol.config import Node, Testbed
from coordinator.protocol.messages import Findings, Tally
from coordinator.requests import Measurement
from edge_runtime.agent import open_node
from edge_runtime.pacing import Paced
from edge_runtime.trajectory import Trajectory
from edge_runtime.unlearning import audit

T = TypeVar("T")


class Judge:
    """A node outside the testbed, which measures with the audit's code. It holds named sets."""

    def __init__(self, testbed: Testbed, config_folder: Path, folder: Path) -> None:
        rollouts = {"sr_rollouts": testbed.deletion.sr_rollouts * len(testbed.nodes)}
        changes = {
            "state_dir": folder,
            "nodes": (Node(name="judge", model=testbed.nodes[0].model),),
            "deletion": testbed.deletion.model_copy(update=rollouts),
        }
        self.node = open_node(testbed.model_copy(update=changes), "judge", config_folder)

    def keep(
        self, name: str, forget: Iterable[Trajectory], outsiders: Iterable[Trajectory]
    ) -> None:
        """The same ones are held out here as on a node, since their ids decide that."""
        store = self.node.store
        with store.transaction():
            for trajectory in forget:
                store.add(trajectory, name, None, self.node.testbed.training.holdout)
            for trajectory in outsiders:
                store.add(trajectory, name, None, holdout=1.0)

    def forget_set(self, name: str, is_task: bool) -> audit.ForgetSet:
        entries = [entry for entry in self.node.store.entries() if entry.source == name]
        members = [entry for entry in entries if not entry.held_out]
        return audit.ForgetSet(members, [entry for entry in entries if entry.held_out], is_task)

    def fsr(self, adapter: Adapter, forget: audit.ForgetSet) -> Tally:
        self._load(adapter)
        rollouts = self.node.testbed.deletion.fsr_rollouts
        return _whole(audit.forget_success_rate(self.node, forget, rollouts, "fsr"))

    def sr(self, adapter: Adapter) -> Tally:
        self._load(adapter)
        return _whole(audit.success_rate(self.node))

    def measure(self, adapter: Adapter, forget: audit.ForgetSet) -> Measurement:
        success, fsr = self.sr(adapter), self.fsr(adapter, forget)
        attack = _whole(audit.membership_attack(self.node, forget))
        return Measurement(success=success, findings={"judge": Findings(fsr=fsr, attack=attack)})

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
