"""What a fleet's own rollouts add to its success rate."""

from pathlib import Path
from typing import Any

from calibration.experiments.scenario import Scenario
from calibration.experiments.study import Study
from coordinator.protocol.host.commandline import say
from coordinator.protocol.host.storage import exclusive


def gain(runs: Path, scenario: Scenario) -> dict[str, Any]:
    """The counterfactual fleet, beside the same one with as many rounds and no rollouts."""
    alone = success_rate(runs, scenario.changed({"training.rollouts": 0}))
    collecting = success_rate(runs, scenario)
    return {
        "backbone": scenario.testbed.backbone,
        "seed": scenario.testbed.seed,
        "sr_demonstrations": alone,
        "sr": collecting,
        "gain": round(collecting - alone, 6),
    }


def success_rate(runs: Path, scenario: Scenario) -> float:
    study = Study(scenario, runs)
    with exclusive(study.folder, "experiment"):
        rate = study.judge.sr(study.counterfactual()).rate or 0.0
    say(f"{scenario.name}: SR is {rate:.3f} at {scenario.testbed.training.rollouts} rollouts.")
    return rate
