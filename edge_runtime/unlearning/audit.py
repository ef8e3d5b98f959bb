"""A node's measurements of the loaded adapter: SR, FSR and the membership attack behind BLI.

Each uses the same seeds every time, so that before and after differ in the adapter alone.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from coordinator.protocol.messages import Attack, Tally
from edge_runtime.node import Node
from edge_runtime.pacing import Paced
from edge_runtime.recording import Rollout, Start
from edge_runtime.store import Entry
from edge_runtime.unlearning.paths import Routes
from models.policy import Features

MAX_ATTACK_SAMPLES = 500
"""A side."""
MAX_EXEMPLARS = 500
_SCORED_AT_ONCE = 16


class ForgetSet(NamedTuple):
    """What a node has of one, for its measurements."""

    members: list[Entry]
    """What was trained on."""
    non_members: list[Entry]
    is_task: bool


def forget_set(node: Node, request: int) -> ForgetSet:
    sealed, (order, _) = node.store.forget_set(request), node.store.orders()[request]
    return ForgetSet(
        [entry for entry in sealed if entry.member],
        non_members(sealed, node.store.entries()),
        order.selection.granularity == "task",
    )


def success_rate(node: Node) -> Paced[Tally]:
    """SR: the verifier's word on the retained tasks."""
    starts = node.starts(node.retained_tasks(), node.testbed.deletion.sr_rollouts, "sr")
    return _tally(node, starts, "sr", lambda rollout: rollout.succeeded)


def _tally(
    node: Node, starts: Sequence[Start], purpose: str, counts: Callable[[Rollout], bool]
) -> Paced[Tally]:
    hits: list[bool] = []
    yield from node.roll_out(starts, lambda rollout: hits.append(counts(rollout)), purpose)
    return Tally(hits=sum(hits), rollouts=len(hits))


def exemplars(forget: ForgetSet) -> list[Entry]:
    """What shows the forget set's own behaviour: its demonstrations, if it has any.

    Its rollouts show the whole fleet's behaviour.
    """
    members = forget.members
    return ([e for e in members if e.origin == "demonstration"] or members)[:MAX_EXEMPLARS]


def forget_success_rate(node: Node, forget: ForgetSet, rollouts: int, purpose: str) -> Paced[Tally]:
    """FSR: from the forget set's starts, how often the policy does as the forget set did."""
    shown = exemplars(forget)
    if not shown:
        return Tally()
    first = node.seed(purpose)
    entries = [shown[(first + index) % len(shown)] for index in range(rollouts)]
    starts = [
        (entry.task, node.seed(purpose, index) if entry.seed is None else entry.seed)
        for index, entry in enumerate(entries)
    ]
    if forget.is_task:
        return (yield from _tally(node, starts, purpose, lambda rollout: rollout.succeeded))
    routes = {
        task: Routes([node.store.load(entry).path for entry in shown if entry.task == task])
        for task in {entry.task for entry in shown}
    }

    def retraces(rollout: Rollout) -> bool:
        return routes[rollout.trajectory.task].match(rollout.trajectory.path)

    return (yield from _tally(node, starts, purpose, retraces))


def membership_attack(node: Node, forget: ForgetSet) -> Paced[Attack | None]:
    """Tell the forget set from held-out data by its gain in likelihood over the bare backbone.

    This unloads the adapter. None where a side is empty.
    """
    members, others = forget.members[:MAX_ATTACK_SAMPLES], forget.non_members[:MAX_ATTACK_SAMPLES]
    if not members or not others:
        return None
    losses = yield from _mean_losses(node, members + others)
    node.policy.head.load(node.policy.head.blank(seed=0))
    bare_losses = yield from _mean_losses(node, members + others)
    gains = np.subtract(bare_losses, losses).tolist()
    auc = area_under_curve(gains[: len(members)], gains[len(members) :])
    return Attack(auc=auc, members=len(members), non_members=len(others))


def non_members(forget: Sequence[Entry], entries: Sequence[Entry]) -> list[Entry]:
    """Held-out data of the forget set, or recorded along with it. Other data differs in style."""
    ids = {entry.id for entry in forget}
    batches = {(entry.task, entry.source, entry.version) for entry in forget}
    return [
        entry
        for entry in entries
        if entry.held_out
        and (entry.id in ids or entry.state != "sealed")
        and (entry.task, entry.source, entry.version) in batches
    ]


def area_under_curve(members: Sequence[float], others: Sequence[float]) -> float:
    """The chance that a member outscores a non-member. A tie counts half."""
    return float(np.sign(np.subtract.outer(members, others)).mean() + 1) / 2


def _mean_losses(node: Node, entries: Sequence[Entry]) -> Paced[list[float]]:
    @torch.no_grad()
    def score(drawn: tuple[Entry, Features]) -> float:
        entry, features = drawn
        return node.policy.step_loss(features, node.seed("attack", entry.id)).mean().item()

    longest = max(entry.steps for entry in entries)
    at_once = min(_SCORED_AT_ONCE, max(1, node.features.working_steps // longest))
    losses = []
    for first in range(0, len(entries), at_once):
        some = entries[first : first + at_once]
        features = yield from node.encode(some)
        losses += yield from node.pace.each("audit", list(zip(some, features, strict=True)), score)
    return losses
