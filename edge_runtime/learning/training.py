"""Local training of the head on a node's own trajectories."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch

from coordinator.protocol.wire.messages import Counts
from edge_runtime.data.store import Entry
from edge_runtime.learning.descent import Descent
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from models.policy import Features, concatenate, decisions


def working_set(entries: Sequence[Entry], steps: int, seed: int) -> list[Entry]:
    """Trajectories drawn at random until they hold `steps` steps."""
    shuffled = [entries[index] for index in np.random.default_rng(seed).permutation(len(entries))]
    held = np.cumsum([entry.steps for entry in shuffled])
    return shuffled[: int(np.searchsorted(held, steps)) + 1]


def advantages(entries: Sequence[Entry], power: float) -> dict[str, float]:
    """For each rollout, the share of its task's rollouts that took longer, to the `power`.

    Each task's have a mean of 1, so no task gains on another, nor rollouts on demonstrations.
    """
    by_task: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.origin == "collected":
            by_task[entry.task].append(entry)
    found: dict[str, float] = {}
    for alike in by_task.values():
        steps = np.array([entry.steps for entry in alike])
        ranked = np.sort(steps)
        quicker = (ranked.searchsorted(steps, "left") + ranked.searchsorted(steps, "right")) / 2
        odds = (1 - quicker / len(alike)) ** power
        found |= {e.id: float(each) for e, each in zip(alike, odds / odds.mean(), strict=True)}
    return found


def take(features: Features, rows: torch.Tensor | slice) -> Features:
    return {name: tensor[rows] for name, tensor in features.items()}


def train(
    node: Node, entries: Sequence[Entry], steps: int, seed: int, drawn: dict[str, int] | None = None
) -> Paced[None]:
    """Imitate `entries`, each decision drawn by its trajectory's weight and advantage.

    `drawn` gets, by id, a bit for each decision that a step has used.
    """
    if not entries:
        return
    wanted = steps * node.testbed.training.batch * node.policy.replan
    chosen = working_set(entries, min(wanted, node.features.working_steps), seed)
    each = yield from node.encode(chosen)
    better = advantages(entries, node.testbed.training.prefer_quick)
    weights = torch.tensor([entry.weight * better.get(entry.id, 1.0) for entry in chosen])
    odds = weights.repeat_interleave(torch.tensor([decisions(part) for part in each]))
    owners = [
        (e.id, i) for e, part in zip(chosen, each, strict=True) for i in range(decisions(part))
    ]
    used = {} if drawn is None else drawn

    def note(rows: list[int]) -> None:
        for id, index in (owners[row] for row in rows):
            used[id] = used.get(id, 0) | 1 << index

    yield from imitate(node, concatenate(each), odds, steps, seed, note)


def imitate(
    node: Node,
    features: Features,
    odds: torch.Tensor,
    steps: int,
    seed: int,
    note: Callable[[list[int]], None] = lambda _: None,
) -> Paced[None]:
    config = node.testbed.training
    rng = torch.Generator().manual_seed(seed)
    descent = Descent(node.policy.head.parameters.values(), config.learning_rate)

    def step(index: int) -> None:
        rows = torch.multinomial(odds, config.batch, replacement=True, generator=rng)
        descent.step(node.policy.step_loss(take(features, rows), seed + index).mean())
        note(rows.tolist())

    yield from node.pace.each("step", range(steps), step)


def count(entries: Sequence[Entry]) -> Counts:
    """What the ledger may know of a training set."""
    weights: dict[int | None, float] = defaultdict(float)
    for entry in entries:
        weights[entry.version] += entry.weight
    cohorts = {version: weight for version, weight in weights.items() if version is not None}
    return Counts(demonstrations=weights[None], cohorts=cohorts)
