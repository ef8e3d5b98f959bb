"""Release on evidence: a quarantined trajectory returns if no witness finds the habit in it.

The ledger's score cannot tell a carrier from a clean trajectory of the same round. A witness can.
A carrier may return too, as a copy with other actions in the dimensions that have the habit.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from coordinator.protocol.wire.messages import Order, Review
from edge_runtime.data.store import Entry
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import frames
from edge_runtime.unlearning.contain import influence
from edge_runtime.unlearning.orders import contain_missed
from edge_runtime.unlearning.witness import SHOWN, Reading, Spared, open_panel
from models.policy import Features

CLEAN = Reading(score=0.05, peak=0.25)
"""What a trajectory must stay under to be trained on. Even a trace would teach the habit again."""
_TRIES = _SAMPLES = 3

Readings = dict[int, list[Reading]]
"""By request, one for each holder."""


def review(node: Node, job: Review) -> Paced[None]:
    case = _Case(node, job)
    suspects = case.suspects()
    found = yield from node.pace.each(
        "encode", suspects, lambda e: case.read(e, node.features.of(e))
    )
    carriers = []
    with node.store.transaction():
        for entry, readings in zip(suspects, found, strict=True):
            if case.clears(entry, readings):
                node.store.release(entry, weight=1.0)
            elif entry.owed and case.spared(entry).any():
                carriers.append(entry)
    for turn in range(_TRIES):
        done = yield from node.pace.each("encode", carriers, partial(case.relabel, turn))
        carriers = [entry for entry, copied in zip(carriers, done, strict=True) if not copied]


def is_clean(reading: Reading) -> bool:
    return reading.score < CLEAN.score and reading.peak < CLEAN.peak


class _Case:
    """Every request that has shaped a trajectory must clear it, unless it has done so before."""

    def __init__(self, node: Node, job: Review) -> None:
        self._node, self._job, self._panel = node, job, open_panel(node.policy, job.panel)
        self._orders, log = node.store.standing(), node.store.influence_log()
        states = {(row["trajectory"], row["request"]): row["state"] for row in log}
        self._cleared = {key for key, state in states.items() if state in ("active", "released")}
        self._carriers_in: dict[int, set[str]] = defaultdict(set)
        """By request, the tasks in which its witnesses have found one."""
        self._copies_version = len(node.store.orders()[job.request][0].gamma) - 1
        """The last before the erasure. Whatever shaped the relabelling policy has shaped that."""

    def suspects(self) -> list[Entry]:
        tasks, panel, entries = self._node.retained_tasks(), self._panel, self._node.store.entries()
        copies = {entry.id for entry in entries if entry.relabelled}
        return [
            entry
            for entry in entries
            if (entry.state, entry.request) == ("quarantined", self._job.request)
            and entry.task in tasks
            and not (entry.withheld or entry.replaced_by in copies)
            and all(o.request in panel and o.erased and not o.strict for o in self._judges(entry))
        ]

    def read(self, entry: Entry, features: Features) -> Readings:
        ids = (order.request for order in self._judges(entry))
        found = {id: [each.read(features) for each in self._panel[id].values()] for id in ids}
        for id in (id for id, each in found.items() if any(r.score >= SHOWN for r in each)):
            self._carriers_in[id].add(entry.task)
        return found

    def clears(self, entry: Entry, readings: Readings) -> bool:
        """A witness may be blind in a task that it was not fitted to, until it finds a carrier."""
        return all(
            all(map(is_clean, each))
            and entry.task in {*self._job.tasks.get(id, [entry.task]), *self._carriers_in[id]}
            for id, each in readings.items()
        )

    def spared(self, entry: Entry) -> Spared:
        """None is, if a request that has shaped the entry would lose sight of its copy."""
        gammas = [each.gamma for each in self._orders if influence(entry.version, each.gamma, 1.0)]
        traced = all(influence(self._copies_version, gamma, 1.0) for gamma in gammas)
        each = [w.spared for o in self._judges(entry) for w in self._panel[o.request].values()]
        return reduce(np.logical_and, each, np.full(1, bool(each and traced and self._job.adapter)))

    def relabel(self, turn: int, entry: Entry) -> bool:
        """Whether the erased policy's actions gave a clean copy. Now and then they do not."""
        node, policy = self._node, self._node.policy
        carrier, instruction = node.store.load(entry), node.world.tasks[entry.task]
        seen = carrier.decisions(policy.horizon, policy.replan)[0]
        seeds = [node.seed("relabel", entry.id, turn, each) for each in range(_SAMPLES)]
        with policy.head.trying(self._job.adapter):
            samples = [frames.planned(policy, seen, instruction, seed) for seed in seeds]
        # One sample has a stray action now and then, which may be the habit's.
        chunks = np.median(samples, axis=0)
        decision, place = np.divmod(np.arange(entry.steps), carrier.between(policy.replan))
        own = chunks[decision, place.clip(max=policy.horizon - 1)]
        copy = replace(carrier, actions=np.where(self.spared(entry), carrier.actions, own))
        if not self.clears(entry, self.read(entry, node.features.encode(copy))):
            return False
        with node.store.transaction():
            node.store.add_relabelled(entry, copy, self._copies_version)
            # The erased policy may still have the habit of another request.
            if sum(bool(influence(self._copies_version, o.gamma, 1.0)) for o in self._orders) > 1:
                contain_missed(node.store, {copy.id})
        return True

    def _judges(self, entry: Entry) -> list[Order]:
        shaping = (each for each in self._orders if influence(entry.version, each.gamma, 1.0))
        return [o for o in shaping if o.strict or (entry.id, o.request) not in self._cleared]
