"""The nodes' parts in a round, as arrays: a version's are one row of the ledger. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.protocol.wire.messages import Counts

PART = np.dtype([("share", "<f8"), ("size", "<f8"), ("attempts", "<i8"), ("successes", "<i8")])
"""A node's w_k, the total weight of its training data, and its rollouts."""
CHANGE = np.dtype([("part", "<i4"), ("cohort", "<i4"), ("weight", "<f8")])
"""By collecting version, the weight that joined or left a node's data since its last round."""


def shares(counts: Mapping[str, Counts]) -> dict[str, float]:
    """w_k: each node's share of the participants' training data."""
    whole = sum(each.size for each in counts.values())
    return {node: each.size / whole if whole else 0.0 for node, each in counts.items()}


@dataclass(frozen=True, eq=False)
class Contributions:
    nodes: tuple[str, ...] = ()
    parts: NDArray[Any] = field(default_factory=lambda: np.empty(0, PART))
    """One for each of `nodes`."""
    changes: NDArray[Any] = field(default_factory=lambda: np.empty(0, CHANGE))

    @classmethod
    def of(cls, counts: Mapping[str, Counts], last: Mapping[str, Counts]) -> "Contributions":
        """`last` has the previous counts of each node that has trained on something now."""
        nodes, share = tuple(sorted(counts)), shares(counts)
        parts, changes = [], []
        for part, node in enumerate(nodes):
            now = counts[node]
            parts.append((share[node], now.size, now.attempts, now.successes))
            was = last.get(node, now).cohorts
            for cohort in sorted(was.keys() | now.cohorts.keys()):
                if change := now.cohorts.get(cohort, 0) - was.get(cohort, 0):
                    changes.append((part, cohort, change))
        return cls(nodes, np.array(parts, PART), np.array(changes, CHANGE))
