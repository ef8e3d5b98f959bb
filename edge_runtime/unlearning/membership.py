"""The membership attack behind BLI: does an adapter know the forget set better than its like?

Some recordings are easier to predict than others, whoever was trained on them. So each is held
against a reference adapter, which has learned from the same person but has not seen that one.
"""

from collections.abc import Sequence
from math import ceil

import numpy as np
import torch

from coordinator.protocol.wire.messages import Attack
from edge_runtime.data.store import Entry
from edge_runtime.learning.training import imitate, working_set
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning.forget_set import ForgetSet
from models.lora import Adapter
from models.policy import Features, concatenate, decisions

MAX_SAMPLES = 500
"""A side."""
_PASSES, _MAX_STEPS = 3, 40
"""Of a reference adapter, over its half."""
_SCORED_AT_ONCE = 16


def attack(node: Node, forget: ForgetSet) -> Paced[Attack | None]:
    """On the loaded adapter, which this unloads. None where a side is empty.

    The halves and the seeds are the same every time, so before and after differ in the adapter.
    """
    drawn = [entry for entry in forget.members if entry.drawn != "0"]
    members, others = (drawn or forget.members)[:MAX_SAMPLES], forget.non_members[:MAX_SAMPLES]
    if not members or not others:
        return None
    target, both = node.policy.head.adapter(), members + others
    gains = np.empty(len(both))
    for half in 0, 1:
        yield from _fit_reference(node, both[1 - half :: 2])
        gains[half::2] = yield from _gains(node, target, both[half::2])
    auc = area_under_curve(gains[: len(members)].tolist(), gains[len(members) :].tolist())
    return Attack(auc=auc, members=len(members), non_members=len(others))


def area_under_curve(members: Sequence[float], others: Sequence[float]) -> float:
    """The chance that a member outscores a non-member. A tie counts half."""
    return float(np.sign(np.subtract.outer(members, others)).mean() + 1) / 2


def _fit_reference(node: Node, entries: Sequence[Entry]) -> Paced[None]:
    seed, head = node.seed("reference of the attack"), node.policy.head
    chosen = working_set(entries, node.features.working_steps // 2, seed)
    features = concatenate((yield from node.encode(chosen)))
    steps = min(_MAX_STEPS, ceil(_PASSES * decisions(features) / node.testbed.training.batch))
    head.load(head.blank(seed=0))
    yield from imitate(node, features, torch.ones(decisions(features)), steps, seed)


def _gains(node: Node, target: Adapter, entries: Sequence[Entry]) -> Paced[list[float]]:
    """How much lower each one's loss is under `target` than under the loaded adapter."""
    policy = node.policy

    @torch.no_grad()
    def gain(pair: tuple[Entry, Features]) -> float:
        entry, features = pair
        seed, rows = node.seed("attack", entry.id), entry.drawn_among(decisions(features))
        with policy.head.trying(target):
            losses = policy.step_loss(features, seed)
        return (policy.step_loss(features, seed) - losses)[rows].mean().item()

    longest = max(entry.steps for entry in entries)
    at_once = min(_SCORED_AT_ONCE, max(1, node.features.working_steps // longest))
    gains = []
    for first in range(0, len(entries), at_once):
        some = entries[first : first + at_once]
        features = yield from node.encode(some)
        gains += yield from node.pace.each("audit", list(zip(some, features, strict=True)), gain)
    return gains
