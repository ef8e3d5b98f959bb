"""Release on evidence: a quarantined trajectory returns if the erased policy goes its way too.

The ledger's score cannot tell a carrier from a clean trajectory of the same round, but their
routes can. The evidence is what the node has collected since the erasure, so this needs no
rollout, no adapter and nothing of the forget set.
"""

from collections.abc import Sequence

from edge_runtime.store import Store
from edge_runtime.unlearning.contain import influence
from edge_runtime.unlearning.paths import Routes
from edge_runtime.worlds.interface import Floats

MIN_RATIO = 1 / 3
MAX_COMPARED = 500
"""A side, for each task."""


def weights(suspects: Sequence[Floats], fresh: Sequence[Floats]) -> list[float]:
    """For each suspect path, how usual its route is now over how usual it was, at most 1.

    That is its importance weight under the erased policy. 0 means that it stays in quarantine.
    """
    if not (suspects and fresh):
        return [0.0] * len(suspects)
    old, new = suspects[:MAX_COMPARED], fresh[:MAX_COMPARED]
    then, now = Routes(old), Routes(new)

    def weigh(path: Floats) -> float:
        ratio = (now.matches(path) / len(new)) / (max(1, then.matches(path)) / len(old))
        return min(1.0, ratio) if ratio >= MIN_RATIO else 0.0

    return [weigh(path) for path in suspects]


def review(store: Store, request: int, eta: float) -> None:
    """Other requests' quarantines hold too, so the evidence must be from after every erasure."""
    orders, entries = [order for order, _ in store.orders().values()], store.entries()
    since = max(len(order.gamma) for order in orders)
    barring = [order.gamma for order in orders if order.strict or not order.erased]
    suspects = [
        entry
        for entry in entries
        if (entry.state, entry.request) == ("quarantined", request)
        and not any(influence(entry.version, gamma, eta) for gamma in barring)
    ]
    fresh = [entry for entry in entries if entry.state == "active" and not entry.predates(since)]
    for task in sorted({entry.task for entry in suspects}):
        old, new = ([e for e in each if e.task == task] for each in (suspects, fresh))
        found = weights(*([store.load(entry).path for entry in each] for each in (old, new)))
        with store.transaction():
            for entry, weight in zip(old, found, strict=True):
                if weight:
                    store.release(entry, weight)
