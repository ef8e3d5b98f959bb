"""The parts of one node, as its jobs use them."""

from collections.abc import Iterator, Sequence

from coordinator.protocol.config import Testbed
from coordinator.protocol.seeds import derive_seed
from edge_runtime.features import FeatureCache
from edge_runtime.recording import Rollout, Start
from edge_runtime.rollout import roll_out
from edge_runtime.store import Entry, Store
from edge_runtime.worlds import World
from models.policy import Policy


class Node:
    def __init__(
        self, testbed: Testbed, name: str, world: World, mix: dict[str, float], policy: Policy
    ) -> None:
        self.testbed, self.name, self.world, self.policy = testbed, name, world, policy
        self.mix = mix
        """The testbed's tasks, each with its share of this node's own work."""
        self.store = Store(testbed.node_dir(name))
        self.features = FeatureCache(self.store, policy, world)

    def seed(self, *purpose: str | int) -> int:
        return derive_seed(self.testbed.seed, self.name, *purpose)

    def retained_tasks(self) -> list[str]:
        return sorted(self.mix.keys() - self.store.deleted("task"))

    def training_set(self) -> list[Entry]:
        tasks = self.retained_tasks()
        return [entry for entry in self.store.entries() if entry.trainable and entry.task in tasks]

    def unshaped(self, shaped_from: int) -> list[Entry]:
        """The part of the training set so far that no version from `shaped_from` on collected."""
        return [e for e in self.training_set() if e.member and e.predates(shaped_from)]

    def starts(self, tasks: Sequence[str], count: int, *purpose: str | int) -> list[Start]:
        """`count` fresh starts, shared evenly among `tasks`."""
        indexes = range(count if tasks else 0)
        return [(tasks[index % len(tasks)], self.seed(*purpose, index)) for index in indexes]

    def roll_out(self, starts: Sequence[Start], *purpose: str | int) -> Iterator[Rollout]:
        return roll_out(self.policy, self.world, starts, self.seed(*purpose))
