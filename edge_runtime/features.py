"""The frozen backbone's features of stored trajectories, cached in memory only."""

from collections import OrderedDict

from edge_runtime.store import Entry, Store
from edge_runtime.trajectory import Trajectory
from edge_runtime.worlds import World
from models.policy import Features, Policy

CACHE_BYTES = 128 * 1024 * 1024


class FeatureCache:
    """Drops the least recently used trajectory once it holds more than `capacity` bytes."""

    def __init__(
        self, store: Store, policy: Policy, world: World, capacity: int = CACHE_BYTES
    ) -> None:
        self._store, self._policy, self._world = store, policy, world
        self._capacity = capacity
        self._cached: OrderedDict[str, Features] = OrderedDict()
        self.size = 0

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
        instruction = self._world.tasks[trajectory.task]
        return self._policy.encode(trajectory.images, instruction, trajectory.actions)

    def clear(self) -> None:
        self._cached.clear()
        self.size = 0


def _size(features: Features) -> int:
    return sum(tensor.nbytes for tensor in features.values())
