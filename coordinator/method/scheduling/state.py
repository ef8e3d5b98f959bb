"""Influence as a linear system, x[t+1] = M(a[t]) x[t].

x holds the model-side influence of each node that trains, and then its data-side influence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Action = Literal["contain", "erase", "repair", "train", "audit", "pause"]
"""`train` is a normal round, and `repair` is one that collects nothing."""
Array = NDArray[np.float64]

ERASED = 0.98
"""The share of the model's influence that goes if every holder erases."""


@dataclass(frozen=True)
class Dynamics:
    shares: Array
    """w_k"""
    fresh: Array
    """The share of a node's training data that one round of collection adds."""
    beta: float
    eta: float
    leakage: float
    """The share of a node's data-side influence that containment leaves."""

    def shared(self, state: Array) -> float:
        """γ of the merged adapter."""
        return float(self.shares @ state[: len(self.shares)])

    def transition(self, actions: Sequence[Action]) -> Array:
        """M for a step in which each node contains, repairs, trains, audits or pauses."""
        count = len(self.shares)
        matrix = np.eye(2 * count)
        model, data = matrix[:count], matrix[count:]
        deployed = np.concatenate([self.shares, np.zeros(count)])
        learning = np.isin(actions, ("repair", "train"))
        for node, action in enumerate(actions):
            if learning[node]:
                model[node] = (1 - self.beta) * deployed + self.beta * data[node]
            if action == "train":
                data[node] += self.fresh[node] * (self.eta * deployed - data[node])
            elif action == "contain":
                data[node] *= self.leakage
        if learning.any():
            # A node that sits a round out is given the others' merge.
            model[~learning] = np.average(model[learning], axis=0, weights=self.shares[learning])
        return matrix

    def erased(self, state: Array, coverage: float) -> Array:
        """After the erasures of holders that have `coverage` of the forget set between them."""
        model = np.full(len(self.shares), (1 - ERASED * coverage) * self.shared(state))
        return np.concatenate([model, state[len(model) :]])

    def spectral_radius(self, state: Array) -> float:
        """ρ of normal operation. Data that has no influence, and can gain none, is left out."""
        count = len(self.shares)
        live = np.concatenate([np.ones(count, bool), (self.fresh > 0) | (state[count:] > 0)])
        matrix = self.transition(["train"] * count)[np.ix_(live, live)]
        return float(np.abs(np.linalg.eigvals(matrix)).max())
