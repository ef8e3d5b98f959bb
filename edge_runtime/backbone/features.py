"""The frozen backbone's features of stored trajectories, cached in memory only."""

from collections import OrderedDict

from edge_runtime.data.store import Entry, Store
from edge_runtime.data.trajectory import Trajectory
from edge_runtime.worlds import World
from models.policy import Features, Policy

MAX_WORKING_DECISIONS = 4096


class FeatureCache:
    """Drops the least recently used trajectory once it holds more than `capacity` bytes."""

    def __init__(self, store: Store, policy: Policy, world: World, capacity: int) -> None:
        self._store, self._policy, self._world = store, policy, world
        self._capacity = capacity
        self._cached: OrderedDict[str, Features] = OrderedDict()
        self.size = 0

    @property
    def working_steps(self) -> int:
        """How many recorded steps one job may draw, so that their features fill half the cache."""
        policy = self._policy
        fitting = self._capacity // 2 // policy.feature_bytes
        return policy.replan * min(MAX_WORKING_DECISIONS, fitting)

    def __contains__(self, entry: Entry) -> bool:
        return entry.id in self._cached

    def of(self, entry: Entry) -> Features:
        features = self._cached.pop(entry.id, None)
        if features is None:
            features = self.encode(self._store.load(entry))
            self.size += _size(features)
        self._cached[entry.id] = features
        while self.size > self._capacity:
            self.size -= _size(self._cached.popitem(last=False)[1])
        return features

    def encode(self, trajectory: Trajectory) -> Features:
        """Features that are not kept."""
        seen, chunks = trajectory.decisions(self._policy.horizon, self._policy.replan)
        return self._policy.encode(seen, self._world.tasks[trajectory.task], chunks)

    def clear(self) -> None:
        self._cached.clear()
        self.size = 0


def _size(features: Features) -> int:
    return sum(tensor.nbytes for tensor in features.values())
