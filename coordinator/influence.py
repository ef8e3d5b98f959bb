"""How far a forget set shaped each version, γ, from the ledger's counts alone. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from coordinator.protocol.messages import Arrival

Kind = Literal["initial", "round", "repair", "erasure", "restart", "rewind"]
"""How a version came about. A repair collects nothing, a restart is version 0 again, and a
rewind is a copy of an earlier version."""


@dataclass(frozen=True)
class Contribution:
    """One node's part in a round."""

    share: float
    """w_k"""
    size: float
    """The total weight of its training data."""
    cohort_changes: Mapping[int, float] = field(default_factory=dict)
    """By collecting version, the weight that joined or left that data since its last round."""


@dataclass(frozen=True)
class Step:
    """From one version to the next."""

    kind: Kind
    beta: float = 0.0
    contributions: Mapping[str, Contribution] = field(default_factory=dict)
    source: int = 0
    """The version that a restart or a rewind copies."""


def replay(
    steps: Iterable[Step], arrivals: Mapping[str, Sequence[Arrival]], sealed_at: int, eta: float
) -> list[float]:
    """γ of version 0 and of each step's result, in O(TN) by running sums.

    Forget data counts from its arrival until version `sealed_at`, even if an earlier request had
    quarantined it. That can only overstate γ, which is the safe side.
    """
    due: dict[int, list[tuple[str, Arrival]]] = defaultdict(list)
    for node, each in arrivals.items():
        for arrival in each:
            due[arrival.trained_from].append((node, arrival))
    gamma = [0.0]
    echo: dict[str, float] = defaultdict(float)  # Σ weight × η γ, over a node's collected data
    own: dict[str, float] = defaultdict(float)  # what its forget data adds, to count 1 in all
    entered = [False]
    for base, step in enumerate(steps):
        for node, arrival in due[base]:
            under = arrival.collected_under
            own[node] += arrival.weight * (1 - (0 if under is None else eta * gamma[under]))
        if base == sealed_at:
            own.clear()
            due.clear()
        data = 0.0
        for node, part in step.contributions.items():
            echo[node] += sum(w * eta * gamma[under] for under, w in part.cohort_changes.items())
            data += part.share * min(1.0, max(0.0, echo[node] + own[node]) / part.size)
        if step.kind in ("restart", "rewind"):
            entered.append(entered[step.source])
            gamma.append(gamma[step.source])
            continue
        entered.append(entered[base] or any(own[node] for node in step.contributions))
        if entered[-1] and not entered[base]:
            gamma.append(1.0)
        elif step.kind == "erasure":
            gamma.append(gamma[base])
        else:
            gamma.append(min(1.0, (1 - step.beta) * gamma[base] + step.beta * data))
    return gamma
