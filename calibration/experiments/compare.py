"""Each method's figures for one scenario, with the counterfactual's FSR as the floor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calibration.experiments.scenario import Scenario
from calibration.experiments.study import Arm, Outcome, Returned, Study
from coordinator.method.statistics import regeneration
from coordinator.protocol.host.storage import exclusive
from coordinator.receipts.model import Bli

Figures = dict[str, Any]
ARMS: tuple[Arm, ...] = ("before", "none", "retrain", "rewind", "counterfactual", "mute")


def compare(scenario: Scenario, runs: Path, arms: Sequence[Arm] = ARMS) -> dict[Arm, Figures]:
    study = Study(scenario, runs)
    with exclusive(study.folder, "experiment"):
        before, floor = study.outcome("before"), study.outcome("counterfactual")
        return {arm: figures(arm, study.outcome(arm), before, floor) for arm in arms}


def figures(arm: Arm, outcome: Outcome, before: Outcome, floor: Outcome) -> Figures:
    """A figure that is undefined for an arm is None."""
    measured, bli = outcome.measurement, dict(Bli.of(outcome.measurement))
    irr = regeneration(before.measurement.fsr, measured.fsr, floor.measurement.fsr)
    receipt, regain = outcome.receipt if arm != "counterfactual" else None, outcome.regain
    clean, carriers = (outcome.returned.get(each, Returned()) for each in ("clean", "carriers"))
    with_habit = carriers.released + carriers.relabelled_with_habit + clean.relabelled_with_habit
    return {
        "sr": measured.sr,
        "fsr": measured.fsr.rate,
        "bli": bli.pop("auc"),
        "irr": irr.value if irr and arm != "before" else None,
        "uplink_adapters": receipt.uplink_adapters if receipt else 0.0,
        "sr_straight_after": regain and regain.first_sr,
        "rollouts_to_regain": regain and regain.rollouts,
        "rollouts_in_all": regain and regain.rollouts_in_all,
        **{f"bli_{name}": bli[name] for name in ("low", "high", "members", "non_members")},
        "state": receipt and receipt.state,
        "setbacks": receipt and len(receipt.setbacks),
        "rounds": outcome.rounds,
        "collected_share": outcome.collected_share,
        "clean_released": _share(clean.released, clean.quarantined),
        "clean_relabelled": _share(clean.relabelled, clean.quarantined),
        "carriers_released": _share(with_habit, carriers.quarantined),
        "carriers_relabelled": _share(carriers.relabelled, carriers.quarantined),
    }


def _share(some: int, whole: int) -> float | None:
    return some / whole if whole else None
