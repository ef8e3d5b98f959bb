"""Samples of each kind of a node's work, which leave its store alone."""

import itertools
from collections.abc import Callable
from pathlib import Path

import torch

from coordinator.protocol.config.testbed import Testbed
from edge_runtime.agent.handlers import open_node
from edge_runtime.doctor.model_check import trial_step
from edge_runtime.learning.rollout import roll_out
from edge_runtime.learning.training import Descent
from edge_runtime.power.costs import Work
from edge_runtime.unlearning.erase import TRAJECTORIES_A_STEP
from models.policy import concatenate


def workload(testbed: Testbed, name: str, config_folder: Path) -> dict[Work, Callable[[], int]]:
    """Each callable does a little work under a blank adapter, and returns how many units."""
    node = open_node(testbed, name, config_folder)
    node.equip()
    world, policy, training = node.world, node.policy, testbed.training
    task, seeds = min(node.mix), itertools.count()
    rng, wave = torch.Generator(), max(1, min(world.parallel, training.rollouts))
    [(sample, _)] = roll_out(policy, world, [(task, next(seeds))], rng)
    features = node.features.encode(sample)
    fitting = max(1, node.features.working_steps // len(sample.actions))
    erasure_batch = concatenate([features] * min(2 * TRAJECTORIES_A_STEP, fitting))
    descent, adapter = Descent(policy.head.parameters.values(), 0), policy.head.adapter()

    def one(work: Callable[[], object]) -> Callable[[], int]:
        def unit() -> int:
            work()
            return 1

        return unit

    def erase() -> None:
        with policy.head.trying(adapter):
            start = policy.step_loss(erasure_batch, 0)
        descent.step((policy.step_loss(erasure_batch, 0) - start).mean())

    def rollouts() -> int:
        return len(roll_out(policy, world, [(task, next(seeds)) for _ in range(wave)], rng))

    return {
        "rollout": rollouts,
        "encode": one(lambda: node.features.encode(sample)),
        "step": one(trial_step(node, features)),
        "erase": one(erase),
        "audit": one(torch.no_grad()(lambda: policy.step_loss(features, 0))),
    }
