"""Carrying out the coordinator's orders: seal, contain and purge."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from coordinator.protocol.config.testbed import Deletion
from coordinator.protocol.targets.person import name_of
from coordinator.protocol.wire.messages import (
    Arrival,
    Compliance,
    Effort,
    ManualQuarantine,
    Order,
    Selection,
)
from edge_runtime.data.people import unlabelled
from edge_runtime.data.store import Entry, State, Store
from edge_runtime.power.budget import Budget
from edge_runtime.unlearning.contain import Thresholds, influence, thresholds


def select(
    entries: Sequence[Entry], node: str, selection: Selection, digests: Collection[str]
) -> list[Entry]:
    """What a request would seal. A rollout and its relabelled copies go together."""
    named = _named(entries, node, selection, digests)
    ids = {entry.id for entry in named}
    ids |= {id for entry in named if entry.origin == "collected" for id in entry.ids}
    kin = (e for e in entries if e.id in ids or (e.relabelled and e.alias in ids))
    return [entry for entry in kin if entry.state != "sealed"]


def _named(
    entries: Sequence[Entry], node: str, selection: Selection, digests: Collection[str]
) -> list[Entry]:
    """What an earlier request has sealed stays with that one."""
    target, copies = selection.target, set(digests)
    unsealed = (entry for entry in entries if entry.state != "sealed")
    return [entry for entry in unsealed if copies & {*entry.ids} or target.covers(node, entry)]


def digests(entries: Sequence[Entry], selection: Selection) -> tuple[str, ...]:
    """The ids that other nodes need. A collected trajectory can have no copy elsewhere."""
    named = set(selection.targets)
    shared = (e for e in entries if e.id in named or e.origin == "demonstration")
    return tuple(id for entry in shared for id in entry.ids)


def demonstrations(entries: Iterable[Entry]) -> int:
    return sum(entry.origin == "demonstration" and entry.state != "sealed" for entry in entries)


def arrivals(entries: Sequence[Entry]) -> tuple[Arrival, ...]:
    counted = Counter((e.trained_from, e.version) for e in entries if e.trained_from is not None)
    return tuple(
        Arrival(trained_from=trained_from, collected_under=version, weight=weight)
        for (trained_from, version), weight in counted.items()
    )


def follow(
    store: Store, node: str, orders: Sequence[Order], config: Deletion, restored: bool = False
) -> dict[int, Compliance]:
    """Do whatever is not yet done of each order, and say what stands.

    A store from a backup contains strictly, since it cannot know what it had quarantined.
    """
    before = {request: order for request, (order, _) in store.orders().items()}
    for order in (each for each in orders if each != before.get(each.request)):
        with store.transaction():
            last, done = store.orders().get(order.request, (None, Compliance()))
            if order.cancelled:
                store.record_order(order, done)
                _undo(store, node, order, done)
                continue
            done = _seal(store, node, order, done)
            if last is None or _containment(order) != _containment(last):
                strictly = order.model_copy(update={"strict": order.strict or restored})
                done = _contain(store, strictly, done, config)
            if order.purge:
                store.purge(order.request)
                done = done.model_copy(update={"purged": True})
            store.record_order(order, done)
    return {request: done for request, (_, done) in store.orders().items()}


def contain_missed(store: Store, ids: Collection[str]) -> None:
    """Quarantine those that an order missed, since they were sealed or still being made."""
    if not ids:
        return
    scored = {(row["trajectory"], row["request"]) for row in store.influence_log()}
    for order, done in store.orders().values():
        missed = [
            (entry, score)
            for entry in store.entries()
            if entry.id in ids and entry.state == "active" and not entry.held_out
            if (score := influence(entry.version, order.gamma, 1.0))
            if order.strict or (entry.id, order.request) not in scored
        ]
        for entry, score in missed:
            store.change(entry, order.request, "quarantined", 0.0, score)
        if order.exact:
            store.write_off(replace(entry, state="quarantined") for entry, _ in missed)
        quarantined = done.quarantined + len(missed)
        store.record_order(order, done.model_copy(update={"quarantined": quarantined}))


def apply_manual(store: Store, node: str, manual: Sequence[ManualQuarantine]) -> None:
    """Those of the operators' quarantines and releases that this store has not yet seen."""
    orders = store.standing()
    with store.transaction():
        for change in manual[store.db.setting("holds", 0) :]:
            # A node that catches up has followed later requests already, which this must not undo.
            barring = [o.gamma for o in orders if o.exact or o.request > change.newest_request]
            choose = select if change.request is None else _named
            for entry in choose(store.entries(), node, change.selection, change.digests):
                if change.request is None:
                    store.withhold(entry, not change.release)
                elif (entry.state, entry.request) == ("quarantined", change.request) and not any(
                    influence(entry.version, gamma, 1.0) for gamma in barring
                ):
                    store.release(entry, weight=1.0)
        store.db.set("holds", len(manual))


def efforts(store: Store, budget: Budget | None) -> dict[int, Effort]:
    entries = store.entries()
    copies = {entry.id for entry in entries if entry.relabelled}
    replaced = Counter(e.request for e in entries if e.replaced_by and e.replaced_by not in copies)
    owed = Counter(entry.request for entry in entries if entry.owed)
    back = Counter((entry.released_by, entry.relabelled) for entry in entries)
    robot = store.rollouts.robot_use()
    return {
        request: Effort(
            released=back[request, False],
            relabelled=back[request, True],
            recollected=replaced[request],
            owed=owed[request],
            joules=budget.joules(request) if budget else None,
            simulated=budget.status().simulated if budget else False,
            robot=robot.get(request, {}),
        )
        for request in store.orders()
    }


def _seal(store: Store, node: str, order: Order, done: Compliance) -> Compliance:
    token = order.origin and order.origin.token
    held = [entry for entry in store.entries() if entry.state != "sealed"]
    covered = [entry for entry in held if token not in entry.consented]
    entries = select(covered, node, order.selection, order.digests)
    store.tombstones.add(order.digests)
    if node == order.selection.target.node:
        store.db.set("deleted", True)
    for entry in entries:
        store.seal(entry, order.request)
    key, others = store.db.setting("person_key", ""), set(held) - set(entries)
    people = {name_of(entry.person, key) for entry in entries if entry.person}
    if done.demonstrations_left is None or entries:
        left = {"unlabelled": unlabelled(others), "demonstrations_left": demonstrations(others)}
        done = done.model_copy(update=left)
    return done.model_copy(
        update={
            "sealed": done.sealed + len(entries),
            "arrivals": done.arrivals + arrivals(entries),
            "tasks": tuple(sorted({*done.tasks, *(entry.task for entry in entries)})),
            "digests": done.digests + digests(entries, order.selection),
            "people": tuple(sorted({*done.people, *people})),
            "demonstrations": done.demonstrations + demonstrations(entries),
        }
    )


def _undo(store: Store, node: str, order: Order, done: Compliance) -> None:
    """Each trajectory goes back to the last state that a standing order gave it, or would have."""
    standing = store.standing()
    requests = {each.request for each in standing}
    states: dict[str, tuple[int | None, State, float]] = {}
    for row in store.influence_log():
        if row["request"] in requests and row["state"] in ("active", "quarantined", "released"):
            state: State = "quarantined" if row["state"] == "quarantined" else "active"
            states[row["trajectory"]] = row["request"], state, row["weight"]
    own = [entry for entry in store.entries() if entry.request == order.request]
    for entry in own:
        store.restore(entry, *states.get(entry.id, (None, "active", 1.0)))
    buried = {*order.digests, *done.digests, *(id for entry in own for id in entry.ids)}
    sealed = (its.digests for other, its in store.orders().values() if not other.cancelled)
    store.tombstones.remove(buried.difference(*sealed))
    store.rollouts.forget_trials(order.request)
    store.db.set("deleted", False)
    for other, its in store.orders().values():
        if not other.cancelled:
            store.record_order(other, _seal(store, node, other, its))
            if other.purge:
                store.purge(other.request)
    contain_missed(store, {entry.id for entry in own})


def _containment(order: Order) -> object:
    return order.gamma, order.erased, order.strict


def _contain(store: Store, order: Order, done: Compliance, config: Deletion) -> Compliance:
    """What an operator withholds is scored too, so that its release cannot undo a deletion."""
    entries = [e for e in store.entries() if e.state == "active" and not e.held_out]
    scores = [influence(entry.version, order.gamma, config.eta) for entry in entries]
    limits = (
        Thresholds(down_weight=0.0, quarantine=0.0)
        if order.strict
        else thresholds(scores, config.leakage_target, config.quarantine_threshold)
    )
    quarantined = done.quarantined
    for entry, score in zip(entries, scores, strict=True):
        if score > 0:
            weight = min(entry.weight, limits.weight(score))
            store.change(entry, order.request, "active" if weight else "quarantined", weight, score)
            quarantined += not weight and entry.released_by != order.request
    if order.exact:
        store.write_off(e for e in store.entries() if influence(e.version, order.gamma, config.eta))
    return done.model_copy(update={"quarantined": quarantined})
