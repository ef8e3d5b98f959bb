"""The parts of one node, as its jobs use them."""

import time
from collections.abc import Callable, Sequence

import torch

from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.seeds import derive_seed
from coordinator.protocol.wire.messages import Purpose, RobotUse
from edge_runtime.backbone.calibrated import Calibrator, discard_stale
from edge_runtime.backbone.features import FeatureCache
from edge_runtime.backbone.model import Model
from edge_runtime.data.recording import Rollout, Start
from edge_runtime.data.store import Entry, Store
from edge_runtime.learning.rollout import roll_out
from edge_runtime.power.pacing import Pace, Paced
from edge_runtime.worlds import World
from models.policy import Features


class Node:
    def __init__(
        self,
        testbed: Testbed,
        name: str,
        world: World,
        mix: dict[str, float],
        model: Model,
        pace: Pace,
    ) -> None:
        self.testbed, self.name, self.pace = testbed, name, pace
        self.world, self.model, self.mix = world, model, mix
        """The testbed's tasks, each with its share of this node's own work."""
        self.policy, self.graphs = self.model.load(self.world)
        self.store = Store(testbed.node_dir(name), testbed.disk.node)
        capacity = self.model.runtime.feature_cache
        self.features = FeatureCache(self.store, self.policy, self.world, capacity)
        self._int8 = testbed.node_dir(name) / "int8"
        self.calibrator = Calibrator(self.model, self.graphs, self._int8)
        self.rollout_seconds = 0.0
        """For which its robot has run since the agent started."""

    def equip(self) -> None:
        """Before any work: INT8 engines are made once the node has frames, and again without."""
        if not self.policy.engines:
            self.calibrator.equip(self.policy, self.store, self.world)

    def drop_stale_engines(self) -> None:
        """After orders. An earlier config may have left a calibration, so it is for any node."""
        if discard_stale(self._int8, self.store) and self.model.runtime.precision == "int8":
            self.policy.engines = {}
            self.features.clear()

    def seed(self, *purpose: str | int) -> int:
        return derive_seed(self.testbed.seed, self.name, *purpose)

    def retained_tasks(self) -> list[str]:
        return sorted(self.mix.keys() - self.store.deleted_tasks())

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

    def roll_out(
        self,
        starts: Sequence[Start],
        take: Callable[[Rollout], object],
        *purpose: str | int,
        charge: Purpose | None = None,
    ) -> Paced[None]:
        """Hand `take` one rollout from each start. With `charge`, they are the job's request's."""
        rng = torch.Generator().manual_seed(self.seed(*purpose))
        # By task, since changing scene is slow, but in a new order each time, since a round that
        # the budget cuts short must not always leave out the same tasks.
        ordered = sorted(starts, key=lambda start: (self.seed(*purpose, start[0]), start[1]))

        def play(wave: slice) -> None:
            began = time.monotonic()
            rollouts = roll_out(self.policy, self.world, ordered[wave], rng)
            use = RobotUse(rollouts=len(rollouts), seconds=time.monotonic() - began)
            self.rollout_seconds += use.seconds
            if charge and self.pace.request:
                self.store.charge_robot(self.pace.request, charge, use)
            for rollout in rollouts:
                take(rollout)

        most, spare = self.world.parallel, charge == "recollect"
        yield from self.pace.portions("rollout", len(ordered), play, most=most, spare=spare)

    def encode(self, entries: Sequence[Entry]) -> Paced[list[Features]]:
        """The features of `entries`. Only those that are not in the cache cost anything."""
        known = {entry: self.features.of(entry) for entry in entries if entry in self.features}
        missing = [entry for entry in entries if entry not in known]
        fresh = yield from self.pace.each("encode", missing, self.features.of)
        known.update(zip(missing, fresh, strict=True))
        return [known[entry] for entry in entries]
