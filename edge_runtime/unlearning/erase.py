"""Erasure on a holder: NPO on the forget set, until its behaviour is down to the floor."""

from collections.abc import Sequence

import numpy as np
import torch

from coordinator.protocol.errors import MuteError
from coordinator.protocol.messages import Erase, Erased
from edge_runtime.node import Node
from edge_runtime.training import MAX_WORKING_STEPS, Descent, working_set
from edge_runtime.unlearning.audit import exemplars, forget_success_rate
from edge_runtime.unlearning.npo import npo_loss, retain_loss
from edge_runtime.unlearning.subspace import forget_subspace
from models.policy import Features, Policy, concatenate

STEPS_BETWEEN_PROBES = 10
PROBE_ROLLOUTS = 64
TRAJECTORIES_A_STEP = 8
SUBSPACE_TRAJECTORIES = 64


class _Scored:
    """Trajectories, with their losses under the adapter that is loaded now: π_ref."""

    def __init__(self, policy: Policy, trajectories: Sequence[Features]) -> None:
        self._policy, self._trajectories = policy, trajectories
        with torch.no_grad():
            self._reference = torch.stack([policy.step_loss(each).sum() for each in trajectories])

    def draw(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """The losses of a few trajectories, now and under π_ref."""
        indexes = rng.permutation(len(self._trajectories))[:TRAJECTORIES_A_STEP].tolist()
        drawn = [self._trajectories[index] for index in indexes]
        lengths = [len(next(iter(each.values()))) for each in drawn]
        losses = self._policy.step_loss(concatenate(drawn)).split(lengths)
        return torch.stack([each.sum() for each in losses]), self._reference[indexes]


def erase(node: Node, job: Erase) -> Erased:
    config, policy = node.testbed.deletion, node.policy
    seed = node.seed("erase", job.request)
    shown = working_set(exemplars(node.store.forget_set(job.request)), MAX_WORKING_STEPS, seed)
    if not shown:
        raise MuteError(f"Nothing that request {job.request} deletes was trained on here.")
    forget_features = [node.features.of(entry) for entry in shown]
    retain_features = _retain_set(node, job)
    policy.head.load(job.adapter)
    forget = _Scored(policy, forget_features)
    retain = _Scored(policy, retain_features) if retain_features else None
    rng = np.random.default_rng(seed)
    descent = Descent(policy, node.testbed.training.learning_rate / 3)
    probe = min(PROBE_ROLLOUTS, config.fsr_rollouts)
    for steps in range(1, config.erase_steps + 1):
        loss = npo_loss(*forget.draw(rng), config.npo_beta)
        if retain:
            loss = loss + config.retain_weight * retain_loss(*retain.draw(rng))
        descent.step(loss)
        # Every step costs utility, so stop as soon as the behaviour has gone. The probe has
        # seeds of its own: the audit must not be scored on what decided when to stop.
        if steps % STEPS_BETWEEN_PROBES == 0:
            left = forget_success_rate(node, job.request, probe, "probe")
            if left.hits <= job.floor * left.rollouts:
                break
    subspace = forget_subspace(
        policy, forget_features[:SUBSPACE_TRAJECTORIES], config.subspace_rank
    )
    return Erased(adapter=policy.head.adapter(), subspace=subspace, steps=steps)


def _retain_set(node: Node, job: Erase) -> list[Features]:
    """Data with no echo in it, which would otherwise hold the behaviour in place.

    That is the node's unshaped data, and fresh rollouts of the scratch adapter. A deleted client
    has only the second. The rollouts are not stored.
    """
    unshaped = node.unshaped(job.shaped_from)
    own = working_set(unshaped, MAX_WORKING_STEPS // 4, node.seed("retain", job.request))
    count = min(PROBE_ROLLOUTS, node.testbed.deletion.sr_rollouts)
    node.policy.head.load(job.reference)
    fresh = node.roll_out(node.starts(node.retained_tasks(), count, "retain"), "retain")
    return [*map(node.features.of, own), *(node.features.encode(t) for t, _ in fresh)]
