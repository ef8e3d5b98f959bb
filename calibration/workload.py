"""Samples of each kind of a node's work, which leave its store alone."""

import itertools
from collections.abc import Callable
from pathlib import Path

import torch

from coordinator.protocol.config import Testbed
from edge_runtime.power.costs import Work
from edge_runtime.rollout import roll_out
from edge_runtime.training import Descent, take
from edge_runtime.unlearning.erase import TRAJECTORIES_A_STEP
from edge_runtime.worlds.loading import load_world, task_mix
from models.backbones import load_policy
from models.policy import concatenate


def workload(testbed: Testbed, node: str, config_folder: Path) -> dict[Work, Callable[[], int]]:
    """Each callable does a little work under a blank adapter, and returns how many units."""
    world, training = load_world(testbed, config_folder), testbed.training
    policy = load_policy(testbed.backbone, training.rank, world.action_dim, world.tasks.values())
    task, seeds = min(task_mix(testbed, world, node)), itertools.count()
    rng, wave = torch.Generator(), max(1, min(world.parallel, training.rollouts))
    [(sample, _)] = roll_out(policy, world, [(task, next(seeds))], rng)
    features = policy.encode(sample.images, world.tasks[task], sample.actions)
    batch = take(features, torch.randint(len(sample.actions), (training.batch,)))
    erasure_batch = concatenate([features] * 2 * TRAJECTORIES_A_STEP)
    descent = Descent(policy, learning_rate=0)

    def one(work: Callable[[], object]) -> Callable[[], int]:
        def unit() -> int:
            work()
            return 1

        return unit

    def rollouts() -> int:
        return len(roll_out(policy, world, [(task, next(seeds)) for _ in range(wave)], rng))

    return {
        "rollout": rollouts,
        "encode": one(lambda: policy.encode(sample.images, world.tasks[task], sample.actions)),
        "step": one(lambda: descent.step(policy.step_loss(batch).mean())),
        "erase": one(lambda: descent.step(policy.step_loss(erasure_batch).mean())),
        "audit": one(torch.no_grad()(lambda: policy.step_loss(features))),
    }
