"""Release on evidence: a quarantined trajectory returns if no witness finds the habit in it.

The ledger's score cannot tell a carrier from a clean trajectory of the same round. A witness can.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from coordinator.protocol.wire.messages import Order, Review
from edge_runtime.data.store import Entry
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import frames
from edge_runtime.unlearning.contain import influence
from edge_runtime.unlearning.witness import SHOWN, Spared, Witness, highest, open_panel
from models.policy import Features

CLEAN = SHOWN / 2
"""The scaled score below which a trajectory is released. Half a habit would teach it again."""


def review(node: Node, job: Review) -> Paced[None]:
    """Every request that has shaped a trajectory must clear it, unless it has done so before."""
    store, panel = node.store, open_panel(node.policy, job.panel)
    orders = store.standing()
    states = {(row["trajectory"], row["request"]): row["state"] for row in store.influence_log()}
    cleared = {key for key, state in states.items() if state in ("active", "released")}

    def concerned(entry: Entry) -> list[Order]:
        shaping = (each for each in orders if influence(entry.version, each.gamma, 1.0))
        return [each for each in shaping if each.strict or (entry.id, each.request) not in cleared]

    def witnesses(entry: Entry) -> list[Witness]:
        return [each for order in concerned(entry) for each in panel[order.request].values()]

    def scores(entry: Entry, features: Features) -> dict[int, float]:
        return {each.request: highest(panel[each.request], features) for each in concerned(entry)}

    def clears(entry: Entry, scored: dict[int, float]) -> bool:
        return all(each < CLEAN and entry.task in sighted[id] for id, each in scored.items())

    suspects = [
        entry
        for entry in store.entries()
        if (entry.state, entry.request) == ("quarantined", job.request)
        and entry.task in node.retained_tasks()
        and not entry.withheld
        and all(o.request in panel and o.erased and not o.strict for o in concerned(entry))
    ]
    found = yield from node.pace.each(
        "encode", suspects, lambda e: (e, scores(e, node.features.of(e)))
    )
    sighted = _sighted(job, found)
    with store.transaction():
        for entry, scored in found:
            if clears(entry, scored):
                store.release(entry, weight=1.0)
    if job.adapter:
        carriers = [entry for entry, scored in found if entry.owed and not clears(entry, scored)]
        yield from _relabel(node, job, carriers, witnesses, lambda e, f: clears(e, scores(e, f)))


def _relabel(
    node: Node,
    job: Review,
    carriers: Sequence[Entry],
    witnesses: Callable[[Entry], list[Witness]],
    clean: Callable[[Entry, Features], bool],
) -> Paced[None]:
    """Each gets a copy with the erased policy's actions, but for the dimensions that are spared.

    The copy counts as collected just before the erasure, so whatever had shaped the erased policy
    has shaped it too. An order that ends before that version would lose sight of the copy.
    """
    policy, orders = node.policy, node.store.standing()
    version = len(node.store.orders()[job.request][0].gamma) - 1
    blind = [each.gamma for each in orders if not influence(version, each.gamma, 1.0)]

    def spared(entry: Entry) -> Spared:
        each = [witness.spared for witness in witnesses(entry)]
        unseen = any(influence(entry.version, gamma, 1.0) for gamma in blind)
        return reduce(np.logical_and, each, np.full(1, bool(each) and not unseen))

    def relabel(entry: Entry) -> None:
        carrier, instruction = node.store.load(entry), node.world.tasks[entry.task]
        seen = carrier.decisions(policy.horizon, policy.replan)[0]
        with policy.head.trying(job.adapter):
            chunks = frames.planned(policy, seen, instruction, node.seed("relabel", entry.id))
        decision, place = np.divmod(np.arange(entry.steps), carrier.between(policy.replan))
        own = chunks[decision, place.clip(max=policy.horizon - 1)]
        copy = replace(carrier, actions=np.where(spared(entry), carrier.actions, own))
        if clean(entry, node.features.encode(copy)):
            node.store.add_relabelled(entry, copy, version)

    yield from node.pace.each("encode", [e for e in carriers if spared(e).any()], relabel)


def _sighted(job: Review, found: Sequence[tuple[Entry, dict[int, float]]]) -> dict[int, set[str]]:
    """By request, the tasks in which its witnesses are known to see.

    They may be blind in a task that they were not fitted to, until they find a carrier there.
    """
    everywhere = {entry.task for entry, _ in found}
    sighted = {id: set(job.tasks.get(id, everywhere)) for _, scored in found for id in scored}
    for entry, scored in found:
        for id, each in scored.items():
            if each >= SHOWN:
                sighted[id].add(entry.task)
    return sighted
