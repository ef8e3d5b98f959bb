"""Erasure on a holder, from stored frames alone, until the witness no longer finds the habit."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
import torch

from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire import panel
from coordinator.protocol.wire.messages import Erase, Erased
from edge_runtime.data.store import Entry
from edge_runtime.learning.descent import Descent
from edge_runtime.learning.training import take, working_set
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import frames
from edge_runtime.unlearning.forget_set import Piece, exemplars, forget_set
from edge_runtime.unlearning.npo import npo_loss, retain_loss
from edge_runtime.unlearning.subspace import forget_subspace, gradient
from edge_runtime.unlearning.witness import SHOWN, Spared, Witness, gains, open_panel
from models.lora import Adapter
from models.policy import Features, Policy, concatenate, decisions

STEPS_BETWEEN_PROBES = 10
TRAJECTORIES_A_STEP = 8
TRAJECTORIES_A_DRAW = 32
SUBSPACE_TRAJECTORIES = 64
GONE = 0.03
"""The resemblance at which the habit is taken to have gone."""
CLEAN_PROBES = 4
"""In a row, before an erasure stops. A habit that has only just gone grows back in a few rounds."""
_ALL = np.ones(1, bool)


def erase(node: Node, job: Erase) -> Paced[Erased]:
    """NPO says only what not to do, and leaves part of a habit. Relabelling says what to do."""
    config, policy = node.testbed.deletion, node.policy
    seed, room = node.seed("erase", job.request), node.features.working_steps
    shown = exemplars(forget_set(node, job.request))
    if not shown:
        raise MuteError(f"Nothing that request {job.request} deletes was trained on here.")
    scratch = panel.unpack(job.panel)[job.request].scratch
    witness = open_panel(policy, job.panel)[job.request].get(node.name)
    spared = witness.spared if witness else ~_ALL
    # A deleted task needs no other way of doing it, and would be taught what the scratch guesses.
    tasks = node.retained_tasks()
    replaced = [entry for entry in shown if entry.task in tasks]
    carriers = []
    if witness and replaced:
        carriers = yield from _carriers(node, witness, job.shaped_from)
    bystanders = _bystanders(node, shown, erasing_a_task=not replaced)
    retained = yield from node.encode(working_set(node.unshaped(job.shaped_from), room // 4, seed))
    policy.head.load(job.adapter)
    rng = np.random.default_rng(seed)
    descent = Descent(policy.head.parameters.values(), node.testbed.training.learning_rate / 3)

    def draw(entries: Sequence[Entry], share: int) -> list[Entry]:
        """A new one each time, since the forget set may be far larger than the cache."""
        return working_set(entries, room // share, int(rng.integers(2**32)))

    def relabel(kept: Spared, entry: Entry, task: str | None = None) -> Features:
        """With π_ref's actions in the `kept` dimensions, and the scratch adapter's in the rest."""
        seen, chunks, instruction = frames.decisions(node, Piece(entry), task)
        for teacher, dimensions in (job.adapter, kept), (scratch, ~kept):
            if dimensions.any():
                with policy.head.trying(teacher):
                    drawn = frames.planned(policy, seen, instruction, int(rng.integers(2**32)))
                chunks = np.where(dimensions, drawn, chunks)
        return policy.encode(seen, instruction, chunks)

    def particular(features: Features) -> Features:
        """The decisions that set a task apart. Unlearning the rest would disturb other tasks."""
        gained = gains(policy, scratch, job.adapter, features)
        return take(features, torch.from_numpy(gained >= min(gained.mean(), gained.max())))

    def step(forgotten: Sequence[Features], taught: Features, _: int) -> None:
        kept = [retain_loss(*_losses(policy, job.adapter, retained, rng))] if retained else []
        if taught:
            rows = rng.integers(decisions(taught), size=node.testbed.training.batch)
            each = policy.step_loss(take(taught, torch.from_numpy(rows)), int(rng.integers(2**32)))
            # The other terms are sums over a trajectory.
            kept.append(each.mean() * fmean(map(decisions, forgotten)))
        lost = npo_loss(*_losses(policy, job.adapter, forgotten, rng), config.npo_beta)
        descent.step(lost + config.retain_weight * sum(kept))

    steps = clean = 0
    while True:
        forgotten = yield from node.encode(draw(shown, 2)[:SUBSPACE_TRAJECTORIES])
        if not replaced:
            forgotten = yield from node.pace.each("encode", forgotten, particular)
        places = [e for some in (replaced, carriers) for e in draw(some, 8)[:TRAJECTORIES_A_DRAW]]
        lessons = yield from node.pace.each("encode", places, partial(relabel, spared))
        if bystanders:
            longest = max(entry.steps for entry, _ in bystanders)
            count = max(1, min(2 * TRAJECTORIES_A_DRAW, room // 4 // longest))
            some = [bystanders[index] for index in rng.permutation(len(bystanders))[:count]]
            lessons += yield from node.pace.each("encode", some, lambda b: relabel(_ALL, *b))
        taught = concatenate(lessons) if lessons else {}
        stretch = range(steps, min(steps + STEPS_BETWEEN_PROBES, config.erase_steps))
        yield from node.pace.each("erase", stretch, partial(step, forgotten, taught))
        steps = stretch.stop
        if steps == config.erase_steps or not witness:
            break
        probes = [Piece(entry) for entry in draw([*shown, *carriers], 1)]
        left = fmean((yield from frames.sample(node, probes, witness.scaled, most=24)))
        clean = clean + 1 if left <= GONE else 0
        if clean == CLEAN_PROBES:
            break
    subspace = {}
    if job.subspace_rank:
        gradients = yield from node.pace.each("step", forgotten, partial(gradient, policy, seed))
        subspace = forget_subspace(policy, gradients, job.subspace_rank)
    return Erased(adapter=policy.head.adapter(), subspace=subspace, steps=steps)


def _bystanders(
    node: Node, shown: Sequence[Entry], erasing_a_task: bool
) -> list[tuple[Entry, str]]:
    """Frames and tasks on which the policy must stay as it is, or an earlier erasure is undone.

    Those are the tasks deleted before, whose own frames are gone. For a task, they are all others.
    """
    gone = sorted(node.store.deleted_tasks() & node.mix.keys() - {entry.task for entry in shown})
    found = [(entry, task) for task in gone for entry in shown[:TRAJECTORIES_A_STEP]]
    if erasing_a_task:
        tasks, kept = node.retained_tasks(), (e for e in node.store.entries() if not e.held_out)
        kept = (e for e in kept if e.task in tasks and e.state != "sealed" and not e.withheld)
        found += [(entry, entry.task) for entry in kept][-4 * TRAJECTORIES_A_DRAW :]
    return found


def _carriers(node: Node, witness: Witness, shaped_from: int) -> Paced[list[Entry]]:
    """Some of the node's rollouts that show the habit, which has spread beyond its own tasks."""
    tasks = node.retained_tasks()
    shaped = [e for e in node.store.entries() if not (e.predates(shaped_from) or e.withheld)]
    shaped = [entry for entry in shaped if entry.task in tasks and not entry.held_out]
    some = working_set(shaped, node.features.working_steps, node.seed("carriers"))
    some = some[: 3 * TRAJECTORIES_A_DRAW]
    scores = yield from node.pace.each(
        "encode", some, lambda e: witness.scaled(node.features.of(e))
    )
    return [entry for entry, score in zip(some, scores, strict=True) if score >= SHOWN]


def _losses(
    policy: Policy, start: Adapter, trajectories: Sequence[Features], rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of a few trajectories, now and under π_ref, with the same noise and time for both."""
    drawn = [trajectories[i] for i in rng.permutation(len(trajectories))[:TRAJECTORIES_A_STEP]]
    batch, seed = concatenate(drawn), int(rng.integers(2**32))

    def summed() -> torch.Tensor:
        losses = policy.step_loss(batch, seed).split([decisions(each) for each in drawn])
        return torch.stack([each.sum() for each in losses])

    with policy.head.trying(start):
        before = summed()
    return summed(), before
