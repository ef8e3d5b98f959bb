"""A node's measurements from what it has stored: resemblance, likeness and the attack behind BLI.

Each uses the same seeds every time, so that before and after differ in the adapter alone.
"""

from collections.abc import Sequence
from statistics import fmean, variance

import numpy as np
import torch

from coordinator.protocol.wire.messages import Attack, Examined, Resemblance, Retained, Tally
from edge_runtime.data.store import Entry
from edge_runtime.learning.training import working_set
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import frames
from edge_runtime.unlearning.fitting import likeness
from edge_runtime.unlearning.forget_set import ForgetSet, split
from edge_runtime.unlearning.witness import SHOWN, Witness
from models.policy import Features

MAX_ATTACK_SAMPLES = 500
"""A side."""
MAX_COMPARED = 48
_SCORED_AT_ONCE = 16


def examine(node: Node, forget: ForgetSet, witness: Witness | None) -> Paced[Examined]:
    """How far the loaded adapter acts like the forget set, on the forget set's own frames."""
    probes = [piece for piece in split(forget)[1] if frames.length(node, piece)]
    if not (witness and probes):
        return Examined()
    scores, scale = (yield from frames.sample(node, probes, witness.scaled)), witness.scale
    spread = variance(scores) / len(scores) + (scale.zero_error / (scale.one - scale.zero)) ** 2
    return Examined(
        fsr=Tally(hits=sum(each >= SHOWN for each in scores), rollouts=len(scores)),
        resemblance=Resemblance(value=fmean(scores), error=spread**0.5),
    )


def compare(node: Node, witness: Witness, entries: Sequence[Entry]) -> Paced[Retained]:
    """The negative control: how many retained recordings pass for the forget set's."""
    some = working_set(entries, node.features.working_steps, node.seed("compare"))[:MAX_COMPARED]
    gained = yield from node.pace.each("encode", some, lambda e: witness.gains(node.features.of(e)))
    return Retained(size=len(entries), alike=likeness(gained, witness.scale))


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
