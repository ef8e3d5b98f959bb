"""Erasure on a holder: NPO on the forget set, until its behaviour is down to the floor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from coordinator.protocol.errors import MuteError
from coordinator.protocol.messages import Erase, Erased
from edge_runtime.node import Node
from edge_runtime.pacing import Paced
from edge_runtime.training import MAX_WORKING_STEPS, Descent, working_set
from edge_runtime.unlearning.audit import exemplars, forget_success_rate
from edge_runtime.unlearning.npo import npo_loss, retain_loss
from edge_runtime.unlearning.subspace import forget_subspace, gradient
from models.policy import Features, Policy, concatenate

STEPS_BETWEEN_PROBES = 10
PROBE_ROLLOUTS = 64
TRAJECTORIES_A_STEP = 8
SUBSPACE_TRAJECTORIES = 64


@dataclass(frozen=True)
class _Scored:
    """Trajectories, with their losses under π_ref."""

    policy: Policy
    trajectories: Sequence[Features]
    reference: Sequence[torch.Tensor]

    def draw(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """The losses of a few trajectories, now and under π_ref."""
        indexes = rng.permutation(len(self.trajectories))[:TRAJECTORIES_A_STEP].tolist()
        drawn = [self.trajectories[index] for index in indexes]
        lengths = [len(next(iter(each.values()))) for each in drawn]
        losses = self.policy.step_loss(concatenate(drawn)).split(lengths)
        references = [self.reference[index] for index in indexes]
        return torch.stack([each.sum() for each in losses]), torch.stack(references)


def _score(node: Node, trajectories: Sequence[Features]) -> Paced[_Scored]:
    """Under the adapter that is loaded now."""

    @torch.no_grad()
    def loss(features: Features) -> torch.Tensor:
        return node.policy.step_loss(features).sum()

    losses = yield from node.pace.each("audit", trajectories, loss)
    return _Scored(node.policy, trajectories, losses)


def erase(node: Node, job: Erase) -> Paced[Erased]:
    config, policy = node.testbed.deletion, node.policy
    seed = node.seed("erase", job.request)
    shown = working_set(exemplars(node.store.forget_set(job.request)), MAX_WORKING_STEPS, seed)
    if not shown:
        raise MuteError(f"Nothing that request {job.request} deletes was trained on here.")
    forget_features = yield from node.encode(shown)
    retain_features = yield from _retain_set(node, job)
    policy.head.load(job.adapter)
    forget = yield from _score(node, forget_features)
    retain = yield from _score(node, retain_features)
    rng = np.random.default_rng(seed)
    descent = Descent(policy, node.testbed.training.learning_rate / 3)

    def step(_: int) -> None:
        loss = npo_loss(*forget.draw(rng), config.npo_beta)
        if retain_features:
            loss = loss + config.retain_weight * retain_loss(*retain.draw(rng))
        descent.step(loss)

    steps, probe = 0, min(PROBE_ROLLOUTS, config.fsr_rollouts)
    while True:
        stretch = range(steps, min(steps + STEPS_BETWEEN_PROBES, config.erase_steps))
        yield from node.pace.each("erase", stretch, step)
        steps = stretch.stop
        if steps == config.erase_steps:
            break
        # Every step costs utility, so stop as soon as the behaviour has gone. The probe has
        # seeds of its own: the audit must not be scored on what decided when to stop.
        left = yield from forget_success_rate(node, job.request, probe, "probe")
        if left.hits <= job.floor * left.rollouts:
            break
    sample = forget_features[:SUBSPACE_TRAJECTORIES]
    gradients = yield from node.pace.each("step", sample, partial(gradient, policy))
    subspace = forget_subspace(policy, gradients, config.subspace_rank)
    return Erased(adapter=policy.head.adapter(), subspace=subspace, steps=steps)


def _retain_set(node: Node, job: Erase) -> Paced[list[Features]]:
    """Data with no echo in it, which would otherwise hold the behaviour in place.

    That is the node's unshaped data, and fresh rollouts of the scratch adapter. A deleted client
    has only the second. The rollouts are not stored.
    """
    unshaped = node.unshaped(job.shaped_from)
    own = working_set(unshaped, MAX_WORKING_STEPS // 4, node.seed("retain", job.request))
    count = min(PROBE_ROLLOUTS, node.testbed.deletion.sr_rollouts)
    node.policy.head.load(job.reference)
    fresh: list[Features] = []
    starts = node.starts(node.retained_tasks(), count, "retain")
    yield from node.roll_out(
        starts, lambda rollout: fresh.append(node.features.encode(rollout.trajectory)), "retain"
    )
    return (yield from node.encode(own)) + fresh
