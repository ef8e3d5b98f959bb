"""Carrying out the coordinator's orders: seal, contain and purge."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from coordinator.protocol.config import Deletion
from coordinator.protocol.messages import Arrival, Compliance, Effort, Order, Selection
from edge_runtime.power.budget import Budget
from edge_runtime.store import Entry, Store
from edge_runtime.unlearning.contain import influence, thresholds


def select(
    entries: Sequence[Entry], node: str, selection: Selection, digests: Collection[str]
) -> list[Entry]:
    """What a request would seal. What an earlier one has sealed stays with that one."""
    targets, copies = set(selection.targets), set(digests)
    return [
        entry
        for entry in entries
        if entry.state != "sealed"
        and (
            entry.id in copies
            or {"trajectory": entry.id, "client": node, "task": entry.task}[selection.granularity]
            in targets
        )
    ]


def digests(entries: Sequence[Entry], selection: Selection) -> tuple[str, ...]:
    """The ids that other nodes need. A collected trajectory can have no copy elsewhere."""
    named = selection.granularity == "trajectory"
    return tuple(entry.id for entry in entries if named or entry.origin == "demonstration")


def follow(
    store: Store, node: str, orders: Sequence[Order], config: Deletion
) -> dict[int, Compliance]:
    """Do whatever is not yet done of each order, and say what stands."""
    before = store.orders()
    for order in orders:
        last, done = before.get(order.request, (None, Compliance()))
        if order == last:
            continue
        with store.transaction():
            done = _seal(store, node, order, done)
            if last is None or (order.gamma, order.erased) != (last.gamma, last.erased):
                done = _contain(store, order, done, config)
            if order.purge:
                store.purge(order.request)
                done = done.model_copy(update={"purged": True})
            store.record_order(order, done)
    return {request: done for request, (_, done) in store.orders().items()}


def efforts(store: Store, budget: Budget | None) -> dict[int, Effort]:
    entries = store.entries()
    replaced = Counter(entry.request for entry in entries if entry.replaced_by)
    owed = Counter(entry.request for entry in entries if entry.owed)
    return {
        request: Effort(
            recollected=replaced[request],
            owed=owed[request],
            joules=budget.joules(request) if budget else None,
            simulated=budget.status().simulated if budget else False,
        )
        for request in store.orders()
    }


def _seal(store: Store, node: str, order: Order, done: Compliance) -> Compliance:
    entries = select(store.entries(), node, order.selection, order.digests)
    store.bury([*order.digests, *(entry.id for entry in entries)])
    if order.selection.granularity == "client" and node in order.selection.targets:
        store.db.set("deleted", True)
    weights: dict[tuple[int, int | None], float] = defaultdict(float)
    for entry in entries:
        store.change(entry, order.request, "sealed", weight=0.0, score=1.0)
        if entry.trained_from is not None:
            weights[entry.trained_from, entry.version] += 1
    arrivals = [
        Arrival(trained_from=trained_from, collected_under=version, weight=weight)
        for (trained_from, version), weight in weights.items()
    ]
    return done.model_copy(
        update={
            "sealed": done.sealed + len(entries),
            "arrivals": (*done.arrivals, *arrivals),
            "tasks": tuple(sorted({*done.tasks, *(entry.task for entry in entries)})),
            "digests": done.digests + digests(entries, order.selection),
        }
    )


def _contain(store: Store, order: Order, done: Compliance, config: Deletion) -> Compliance:
    entries = [entry for entry in store.entries() if entry.trainable]
    scores = [influence(entry.version, order.gamma, config.eta) for entry in entries]
    limits = thresholds(scores, config.leakage_target)
    quarantined = done.quarantined
    for entry, score in zip(entries, scores, strict=True):
        if score > 0:
            weight = min(entry.weight, limits.weight(score))
            store.change(entry, order.request, "active" if weight else "quarantined", weight, score)
            quarantined += not weight
    return done.model_copy(update={"quarantined": quarantined})
