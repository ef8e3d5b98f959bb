"""Tracing a forget set through a long ledger, beside a plain replay of the same history."""

import time
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from coordinator.ledger.ledger import Ledger
from coordinator.method.influence import replay
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import say
from coordinator.protocol.wire.messages import Arrival, Counts

ETA, DEMONSTRATIONS, FORGOTTEN = 0.6, 20.0, 5.0
KEPT = 4
"""Each round, every node collects a cohort, and drops the one from this many rounds ago."""


def measure(folder: Path, rounds: int, nodes: int, repeats: int) -> dict[str, Any]:
    """The forget set is some of the first node's demonstrations, and is never sealed."""
    rng = np.random.default_rng(0)
    betas = rng.uniform(0.01, 0.2, rounds).tolist()
    collected = rng.integers(1, 9, (rounds, nodes)).astype(float).tolist()
    names = [f"node-{number + 1}" for number in range(nodes)]
    say(f"Writing {rounds} rounds of {nodes} nodes.")
    _write(folder, names, betas, collected)
    arrivals = {names[0]: [Arrival(trained_from=0, collected_under=None, weight=FORGOTTEN)]}
    ours, plain = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        ledger = Ledger(folder)
        gamma = replay(ledger.steps(), arrivals, rounds, ETA)
        ledger.close()
        middle = time.perf_counter()
        expected = _plain_replay(betas, collected)
        plain.append(time.perf_counter() - middle)
        ours.append(middle - start)
    error = float(np.abs(np.subtract(gamma, expected)).max())
    if not error < 1e-9:
        raise MuteError(f"The two replays differ in γ by {error:.2g}, so their times mean nothing.")
    return {
        "ours_s": median(ours),
        "baseline_s": median(plain),
        "speedup": median(plain) / median(ours),
        "baseline": "a Python loop over the nodes, on a history that is already in memory",
        "gamma_error": error,
        "ledger_bytes": Ledger.file(folder).stat().st_size,
        "rounds": rounds,
        "nodes": nodes,
        "repeats": repeats,
    }


def _write(
    folder: Path, names: list[str], betas: list[float], collected: list[list[float]]
) -> None:
    ledger, adapter = Ledger(folder), {"w": np.zeros(1, np.float32)}
    with closing(ledger), ledger.transaction():
        for name in names:
            ledger.enrol(name, "bench")
        ledger.add_version("initial", adapter)
        for base, beta in enumerate(betas):
            kept = range(max(0, base + 1 - KEPT), base + 1)
            counts = {
                name: Counts(
                    demonstrations=DEMONSTRATIONS,
                    cohorts={under: collected[under][node] for under in kept},
                )
                for node, name in enumerate(names)
            }
            ledger.add_version("round", adapter, beta=beta, counts=counts)


def _plain_replay(betas: list[float], collected: list[list[float]]) -> list[float]:
    nodes = range(len(collected[0]))
    gamma, sizes = [0.0], [DEMONSTRATIONS for _ in nodes]
    shaped = [FORGOTTEN if node == 0 else 0.0 for node in nodes]
    for base, beta in enumerate(betas):
        for node in nodes:
            sizes[node] += collected[base][node]
            shaped[node] += collected[base][node] * ETA * gamma[base]
            if base >= KEPT:
                sizes[node] -= collected[base - KEPT][node]
                shaped[node] -= collected[base - KEPT][node] * ETA * gamma[base - KEPT]
        whole = sum(sizes)
        data = sum(sizes[n] / whole * min(1.0, max(0.0, shaped[n]) / sizes[n]) for n in nodes)
        gamma.append((1 - beta) * gamma[base] + beta * data if base else 1.0)
    return gamma
