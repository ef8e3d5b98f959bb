"""Erasure on a holder: NPO on the forget set, until its behaviour is down to the floor."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
import torch

from coordinator.protocol.errors import MuteError
from coordinator.protocol.messages import Erase, Erased
from edge_runtime.node import Node
from edge_runtime.pacing import Paced
from edge_runtime.recording import Rollout
from edge_runtime.training import Descent, working_set
from edge_runtime.unlearning.audit import exemplars, forget_set, forget_success_rate
from edge_runtime.unlearning.npo import npo_loss, retain_loss
from edge_runtime.unlearning.subspace import forget_subspace, gradient
from models.lora import Adapter
from models.policy import Features, Policy, concatenate, decisions

STEPS_BETWEEN_PROBES = 10
PROBE_ROLLOUTS = 64
TRAJECTORIES_A_STEP = 8
SUBSPACE_TRAJECTORIES = 64


def _losses(
    policy: Policy, reference: Adapter, trajectories: Sequence[Features], rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of a few trajectories, now and under π_ref, with the same noise and time for both."""
    drawn = [trajectories[i] for i in rng.permutation(len(trajectories))[:TRAJECTORIES_A_STEP]]
    batch, seed = concatenate(drawn), int(rng.integers(2**32))

    def summed() -> torch.Tensor:
        losses = policy.step_loss(batch, seed).split([decisions(each) for each in drawn])
        return torch.stack([each.sum() for each in losses])

    with policy.head.trying(reference):
        before = summed()
    return summed(), before


def erase(node: Node, job: Erase) -> Paced[Erased]:
    config, policy = node.testbed.deletion, node.policy
    seed = node.seed("erase", job.request)
    room = node.features.working_steps
    forget = forget_set(node, job.request)
    shown = exemplars(forget)
    if not shown:
        raise MuteError(f"Nothing that request {job.request} deletes was trained on here.")
    forget_features: list[Features] = []
    retain_features = yield from _retain_set(node, job, room // 4, fmean(e.steps for e in shown))
    policy.head.load(job.adapter)
    rng = np.random.default_rng(seed)
    descent = Descent(policy.head.parameters.values(), node.testbed.training.learning_rate / 3)

    def step(_: int) -> None:
        loss = npo_loss(*_losses(policy, job.adapter, forget_features, rng), config.npo_beta)
        if retain_features:
            retained = _losses(policy, job.adapter, retain_features, rng)
            loss = loss + config.retain_weight * retain_loss(*retained)
        descent.step(loss)

    steps, probe = 0, min(PROBE_ROLLOUTS, config.fsr_rollouts)
    while True:
        # A new draw each time, since the forget set may be far larger than the cache.
        forget_features.clear()
        forget_features += yield from node.encode(working_set(shown, room // 2, seed + steps))
        stretch = range(steps, min(steps + STEPS_BETWEEN_PROBES, config.erase_steps))
        yield from node.pace.each("erase", stretch, step)
        steps = stretch.stop
        if steps == config.erase_steps:
            break
        # Every step costs utility, so stop as soon as the behaviour has gone. The probe has
        # seeds of its own: the audit must not be scored on what decided when to stop.
        left = yield from forget_success_rate(node, forget, probe, "probe")
        if left.hits <= job.floor * left.rollouts:
            break
    subspace = {}
    if job.subspace_rank:
        sample = forget_features[:SUBSPACE_TRAJECTORIES]
        gradients = yield from node.pace.each("step", sample, partial(gradient, policy, seed))
        subspace = forget_subspace(policy, gradients, job.subspace_rank)
    return Erased(adapter=policy.head.adapter(), subspace=subspace, steps=steps)


def _retain_set(node: Node, job: Erase, steps: int, usual_steps: float) -> Paced[list[Features]]:
    """Data with no echo in it, which would otherwise hold the behaviour in place.

    That is the node's unshaped data, and fresh rollouts of the scratch adapter. A deleted client
    has only the second. The rollouts are not stored. Each kind holds about `steps` steps.
    """
    unshaped = node.unshaped(job.shaped_from)
    own = working_set(unshaped, steps, node.seed("retain", job.request))
    count = min(PROBE_ROLLOUTS, node.testbed.deletion.sr_rollouts, 1 + int(steps / usual_steps))
    tasks = sorted(node.retained_tasks(), key=partial(node.seed, "retain", job.request))
    node.policy.head.load(job.reference)
    fresh: list[Features] = []

    def keep(rollout: Rollout) -> None:
        """Rollouts that fail may run far longer than usual."""
        if sum(map(decisions, fresh)) * node.policy.replan <= 2 * steps:
            fresh.append(node.features.encode(rollout.trajectory))

    yield from node.roll_out(node.starts(tasks, count, "retain"), keep, "retain")
    return (yield from node.encode(own)) + fresh
