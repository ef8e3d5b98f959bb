"""The time and energy that the model takes on this machine. No robot moves."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import TYPE_CHECKING

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import say
from edge_runtime.doctor import engine, telemetry
from edge_runtime.doctor.findings import Finding, Patient, combined, described
from edge_runtime.power.measuring import MIN_SAMPLES, measure_draw

if TYPE_CHECKING:
    from edge_runtime.data.trajectory import Trajectory
    from edge_runtime.node import Node

REPEATS = 10
PHASE_PERIODS = 2 * (MIN_SAMPLES + 1)
"""Idling and each kind of work are each measured for this many sample periods."""
SIMULATORS = ("tabletop", "libero")


def check(patient: Patient) -> Finding:
    """Measurements were asked for, so to have none is a failure."""
    finding = engine.with_model(patient, partial(_measure, patient))
    if finding.facts.get("seconds"):
        return finding
    fix = finding.fix or "Stop the agent, and run this as the service user."
    return Finding("failed", f"Nothing was measured. {finding.found}", fix)


def _measure(patient: Patient, node: "Node") -> Finding:
    if (sample := _sample(node)) is None:
        found = "This world may be a real robot, so it is not started, and the node has no data."
        return Finding("failed", found, "Import a demonstration with `mute-node data import`.")
    jobs = _jobs(node, sample)
    seconds = {name: _time(job) for name, job in jobs.items()}
    times = ", ".join(f"{name} {1000 * each['median']:.1f} ms" for name, each in seconds.items())
    energy = _energy(patient, jobs)
    facts = {"seconds": seconds, "energy": energy.facts or None}
    return combined([Finding("ok", f"Median times: {times}."), energy], facts)


def _sample(node: "Node") -> "Trajectory | None":
    """A simulator's rollout. A user's world is never started, so a stored trajectory serves."""
    import torch

    from edge_runtime.learning.rollout import roll_out

    if node.testbed.world.name in SIMULATORS:
        return roll_out(node.policy, node.world, [(min(node.mix), 0)], torch.Generator())[0][0]
    return next(map(node.store.load, node.training_set()), None)


def _jobs(node: "Node", sample: "Trajectory") -> dict[str, Callable[[], int]]:
    """Each works from one decision, so that no figure tells how long the trajectory is."""
    import torch

    from edge_runtime.doctor.model_check import trial_step

    policy, instruction = node.policy, node.world.tasks[sample.task]
    seen, chunks = sample.decisions(policy.horizon, policy.replan)
    encode = partial(policy.encode, seen[:1], instruction, chunks[:1])
    act = partial(policy.act, seen[:1], [instruction], torch.Generator())

    def to_the_end(work: Callable[[], object]) -> int:
        work()
        if node.model.runtime.device == "cuda":
            torch.cuda.synchronize()
        return 1

    step = trial_step(node, encode())
    works: dict[str, Callable[[], object]] = {"encode": encode, "act": act, "step": step}
    return {name: partial(to_the_end, work) for name, work in works.items()}


def _time(job: Callable[[], int]) -> dict[str, float]:
    job()  # The first call pays for caches and compilation.
    seconds = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - began)
    return {"median": median(seconds), "min": min(seconds), "max": max(seconds)}


def _energy(patient: Patient, jobs: dict[str, Callable[[], int]]) -> Finding:
    if (power := telemetry.power_of(patient)) is None:
        return Finding("ok", "Energy is not measured, since the node has no telemetry.")
    phase_s = PHASE_PERIODS * power.sample_period
    say(f"Measuring energy for about {phase_s * (len(jobs) + 1):.0f} s.")
    try:
        drawn = measure_draw(power, patient.entry.board, patient.config.parent, jobs, phase_s)
    except MuteError as error:
        return Finding("failed", described(error), "Mend that, and run --acceptance again.")
    joules = ", ".join(f"{name} {w['joules_per_unit']:.3g} J" for name, w in drawn["work"].items())
    what = "Simulated energy, not measured" if power.simulated else f"Energy by {drawn['source']}"
    return Finding("ok", f"{what}: {joules}; idle at {drawn['idle_w']:.2f} W.", facts=drawn)
