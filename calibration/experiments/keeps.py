"""What MUTE keeps of a fleet's gain, beside a rewind, and how well the dry run foresaw it."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from calibration.experiments.compare import figures
from calibration.experiments.gain import success_rate
from calibration.experiments.scenario import Scenario
from calibration.experiments.study import Arm, Outcome, Study
from coordinator.method.statistics import MIN_GAP
from coordinator.protocol.host.storage import exclusive

Row = dict[str, Any]
METHODS: tuple[Arm, ...] = ("mute", "rewind")
MAX_FORECAST_ERROR = 0.25


def keeps(runs: Path, scenario: Scenario) -> Row:
    """The gain is the counterfactual's, over the same fleet and rounds with no rollouts."""
    alone = success_rate(runs, scenario.changed({"training.rollouts": 0}))
    study = Study(scenario, runs)
    with exclusive(study.folder, "experiment"):
        before, floor = study.outcome("before"), study.outcome("counterfactual")
        outcomes = {method: study.outcome(method) for method in METHODS}
        then = study.judge.sr(study.adapter("counterfactual", scenario.rounds)).rate or 0.0
    row: Row = {
        "backbone": scenario.testbed.backbone,
        "seed": scenario.testbed.seed,
        "rounds": scenario.rounds,
        "sr_demonstrations": alone,
        "sr_counterfactual_then": then,
        "sr_counterfactual": floor.measurement.sr,
        "sr_before": before.measurement.sr,
        "fsr_before": before.measurement.fsr.rate,
        "fsr_counterfactual": floor.measurement.fsr.rate,
        "bli_before": figures("before", before, before, floor)["bli"],
    }
    for method, outcome in outcomes.items():
        own = figures(method, outcome, before, floor) | _forecast(method, outcome)
        own["kept"] = _share(own["sr"], alone, row["sr_counterfactual"])
        own["kept_straight_after"] = _share(own["sr_straight_after"], alone, then)
        row |= {f"{method}_{name}": each for name, each in own.items()}
    mute = outcomes["mute"]
    assert mute.advice
    row |= {"recommended": mute.advice.recommended, "quicker": quicker(row)}
    row |= {"erased_sr": mute.erased and mute.erased.sr}
    row |= {"erased_fsr": mute.erased and mute.erased.fsr.rate}
    return row | {f"{k}_{n}": v for k, counts in mute.returned.items() for n, v in counts}


def summary(rows: Sequence[Row]) -> Row:
    def total(*names: str) -> int:
        return sum(row.get(name, 0) for row in rows for name in names)

    def within(forecast: str, real: str) -> list[int]:
        pairs = [(row[forecast], row[real]) for row in rows]
        near = (None not in (a, b) and abs(a - b) <= MAX_FORECAST_ERROR * b for a, b in pairs)
        return [sum(near), len(pairs)]

    decided = [row for row in rows if row["quicker"]]
    with_habit = "carriers_released", *(f"{k}_relabelled_with_habit" for k in ("clean", "carriers"))
    return {
        "clean_released": [total("clean_released"), total("clean_quarantined")],
        "clean_relabelled": [total("clean_relabelled"), total("clean_quarantined")],
        "carriers_relabelled": [total("carriers_relabelled"), total("carriers_quarantined")],
        "returned_with_habit": [total(*with_habit), total("carriers_quarantined")],
        "recommended_the_quicker": [
            sum(row["recommended"] == row["quicker"] for row in decided),
            len(decided),
        ],
        **{f"{m}_forecast_near": within(f"{m}_forecast", f"{m}_until_closed") for m in METHODS},
        "regain_forecast_near": within("rewind_regain_forecast", "rewind_rollouts_to_regain"),
        **_constants([row for row in rows if row["erased_sr"] is not None]),
    }


def _constants(rows: Sequence[Row]) -> Row:
    """For the scheduler: how much of a habit an erasure takes, and what it does to SR."""
    gaps = [[r[n] - r["fsr_counterfactual"] for n in ("fsr_before", "erased_fsr")] for r in rows]
    shares = [1 - max(0, left) / habit for habit, left in gaps if habit >= MIN_GAP]
    drops = [row["sr_before"] - row["erased_sr"] for row in rows]
    repairs = [row["mute_sr_straight_after"] - row["erased_sr"] for row in rows]
    return {
        "erased": fmean(shares) if shares else None,
        "erasure_drop": fmean(drops) if rows else None,
        "repair_gain": fmean(repairs) if rows else None,
    }


def _forecast(method: str, outcome: Outcome) -> Row:
    assert outcome.advice
    option = outcome.advice.methods[method]
    return {
        "forecast": option.rollouts,
        "until_closed": outcome.until_closed,
        "regain_forecast": option.regain and option.regain.rollouts,
    }


def _share(rate: float | None, alone: float, counterfactual: float) -> float | None:
    """Of the gain, where there is one to speak of."""
    gain = counterfactual - alone
    return (rate - alone) / gain if rate is not None and gain >= MIN_GAP else None


def quicker(row: Row) -> str | None:
    """None for a tie, or if neither regained the success rate."""
    counts = {method: row[f"{method}_rollouts_to_regain"] for method in METHODS}
    needed = {method: math.inf if each is None else each for method, each in counts.items()}
    return min(needed, key=needed.__getitem__) if len({*needed.values()}) > 1 else None
