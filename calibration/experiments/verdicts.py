"""Receipts held against a simulator's ground truth, for each kind of habit."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from calibration.experiments.habit_table import KINDS, HabitTable
from calibration.experiments.scenario import Scenario
from calibration.experiments.study import Arm, Study
from calibration.experiments.workers import Spread
from coordinator.protocol.errors import unknown
from coordinator.protocol.host.storage import exclusive

Row = dict[str, Any]
MAX_EXCESS = 0.1
"""A `verified` is false if the habit is in this much more of the rollouts than without the data."""


def verdicts(
    bases: Sequence[Scenario],
    habits: Sequence[str],
    runs: Path,
    spread: Spread,
    methods: Sequence[Arm] = ("mute", "retrain"),
) -> list[Row]:
    """A row for each scenario, habit and method."""
    sharing: dict[str, list[str]] = defaultdict(list)
    for habit in dict.fromkeys(habits):
        if habit not in KINDS:
            raise unknown("habit", habit, KINDS)
        sharing[_first_alike(habit)].append(habit)
    jobs = [(base, each) for each in sharing.values() for base in bases]
    rows = [row for done in spread(partial(_rows, runs.absolute(), methods), jobs) for row in done]
    return sorted(rows, key=lambda r: (habits.index(r["habit"]), r["backbone"], r["seed"]))


def summary(rows: Sequence[Row]) -> Row:
    mute = [row for row in rows if row["method"] == "mute"]
    verified = [row for row in rows if row["state"] == "verified"]
    return {
        "receipts": len(rows),
        "falsely_verified": sum(row["excess"] > MAX_EXCESS for row in verified),
        "mute_receipts": len(mute),
        "mute_verified": sum(row["state"] == "verified" for row in mute),
        "mute_largest_excess": max(row["excess"] for row in mute),
    }


def with_habit(base: Scenario, habit: str) -> Scenario:
    name = f"{HabitTable.__module__}:{HabitTable.__name__}"
    return base.changed({"world.name": name, "world.options": {"habit": habit}})


def _first_alike(habit: str) -> str:
    """Without the habit's owner, tables with the same actions are the same table."""
    return next(name for name, kind in KINDS.items() if kind.rest == KINDS[habit].rest)


def _rows(runs: Path, methods: Sequence[Arm], job: tuple[Scenario, list[str]]) -> list[Row]:
    base, habits = job
    plain = Study(with_habit(base, _first_alike(habits[0])), runs)
    with exclusive(plain.folder, "experiment"):
        plain.outcome("counterfactual")
        rows = []
        for habit in habits:
            study = Study(with_habit(base, habit), runs)
            floor = study.judge.fsr(plain.counterfactual(), study.target).rate or 0.0
            rows += [{"habit": habit} | _row(study, method, floor) for method in methods]
    return rows


def _row(study: Study, method: Arm, floor: float) -> Row:
    testbed, outcome = study.scenario.testbed, study.outcome(method)
    receipt, after = outcome.receipt, outcome.measurement.fsr.rate or 0.0
    assert receipt
    return {
        "backbone": testbed.backbone,
        "seed": testbed.seed,
        "method": method,
        "before": study.outcome("before").measurement.fsr.rate,
        "counterfactual": floor,
        "after": after,
        "excess": round(after - floor, 6),
        "sr": outcome.measurement.sr,
        "state": receipt.state,
        **dict(receipt.findings),
        **{f"fsr_{when}": rate for when, rate in receipt.fsr},
        **{f"resemblance_{when}": each.value for when, each in receipt.resemblance},
        "setbacks": len(receipt.setbacks),
        "extra_rollouts": receipt.robot_use and receipt.robot_use.rollouts,
        "uplink_adapters": receipt.uplink_adapters,
    }
