"""How far a forget set shaped each version, γ, from the ledger's counts alone. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from coordinator.method.contributions import Contributions
from coordinator.protocol.wire.messages import Arrival

Kind = Literal["initial", "round", "repair", "erasure", "restart", "rewind"]
"""How a version came about. A repair collects nothing, a restart is version 0 again, and a
rewind is a copy of an earlier version."""


@dataclass(frozen=True)
class Step:
    """From one version to the next."""

    kind: Kind
    beta: float = 0.0
    contributions: Contributions = field(default_factory=Contributions)
    source: int = 0
    """The version that a restart or a rewind copies."""


def replay(
    steps: Iterable[Step], arrivals: Mapping[str, Sequence[Arrival]], sealed_at: int, eta: float
) -> list[float]:
    """γ of version 0 and of each step's result, in O(TN) by running sums.

    Forget data counts from its arrival until version `sealed_at`, even if an earlier request had
    quarantined it. That can only overstate γ, which is the safe side.
    """
    history = list(steps)
    line_ups = {step.contributions.nodes for step in history}
    index = {node: at for at, node in enumerate(set(arrivals).union(*line_ups))}
    places = {nodes: np.array([index[node] for node in nodes], np.intp) for nodes in line_ups}
    due: dict[int, list[tuple[int, Arrival]]] = defaultdict(list)
    for node, each in arrivals.items():
        for arrival in each:
            due[arrival.trained_from].append((index[node], arrival))
    gamma, entered = np.zeros(len(history) + 1), [False]
    echo = np.zeros(len(index))  # Σ weight × η γ, over a node's collected data
    own = np.zeros(len(index))  # what its forget data adds, to count 1 in all
    for base, step in enumerate(history):
        for at, arrival in due.get(base, ()):
            under = arrival.collected_under
            own[at] += arrival.weight * (1 - (0 if under is None else eta * gamma[under]))
        if base == sealed_at:
            own[:] = 0
            due.clear()
        parts, changes = step.contributions.parts, step.contributions.changes
        here, size = places[step.contributions.nodes], parts["size"]
        echoes = changes["weight"] * eta * gamma[changes["cohort"]]
        echo[here] += np.bincount(changes["part"], echoes, len(here))
        if step.kind in ("restart", "rewind"):
            entered.append(entered[step.source])
            gamma[base + 1] = gamma[step.source]
            continue
        entered.append(entered[base] or bool(own[here][size > 0].any()))
        if entered[-1] and not entered[base]:
            gamma[base + 1] = 1
        elif step.kind == "erasure":
            gamma[base + 1] = gamma[base]
        else:
            shaped = np.minimum(np.maximum(echo[here] + own[here], 0), size)
            data = parts["share"] @ np.divide(shaped, size, out=shaped, where=size > 0)
            gamma[base + 1] = min(1.0, (1 - step.beta) * gamma[base] + step.beta * data)
    return [float(each) for each in gamma]
