"""η as an upper bound: the least for which η γ covers what each version's rollouts inherit.

That is the version's FSR less the FSR of the same version in a run without the forget set.
"""

from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calibration.experiments.scenario import Scenario
from calibration.experiments.study import Study
from coordinator.fleet import survey
from coordinator.method.influence import replay
from coordinator.method.statistics import difference
from coordinator.protocol.host.storage import exclusive, write_durably
from coordinator.protocol.wire.codec import Record

VERSIONS = 5
GRID = [step / 100 for step in range(1, 101)]


class Pair(Record):
    """One seed's two runs, at some of the versions that collected."""

    seed: int
    versions: list[int]
    excess: list[float]
    excess_high: list[float]
    gamma: list[list[float]]
    """For each η of the grid, since γ depends on it."""


def measure(runs: Path, scenario: Scenario) -> Pair:
    study = Study(scenario, runs)
    file = study.folder / "eta.json"
    with exclusive(study.folder, "experiment"):
        if not file.exists():
            write_durably(file, _pair(study).model_dump_json().encode())
    return Pair.model_validate_json(file.read_bytes())


def _pair(study: Study) -> Pair:
    scenario, fleet = study.scenario, study.history()
    first = max(1, min(scenario.testbed.training.warmup_rounds, scenario.rounds))
    versions = sorted({round(each) for each in np.linspace(first, scenario.rounds, VERSIONS)})
    tallies = [
        [study.judge.fsr(study.adapter(arm, each), study.target) for each in versions]
        for arm in ("before", "counterfactual")
    ]
    pairs = list(zip(*tallies, strict=True))
    found = survey.locate(fleet.fleet, study.selection).inventories
    arrivals = {node: each.arrivals for node, each in found.items()}
    gammas = (replay(fleet.ledger.steps(), arrivals, scenario.rounds, eta) for eta in GRID)
    return Pair(
        seed=scenario.testbed.seed,
        versions=versions,
        excess=[difference(shaped, clean).value for shaped, clean in pairs],
        excess_high=[difference(shaped, clean).high for shaped, clean in pairs],
        gamma=[[gamma[version] for version in versions] for gamma in gammas],
    )


def fit(pairs: Sequence[Pair]) -> dict[str, Any]:
    """Where even η = 1 is too small, `bounded` is false."""

    def covers(index: int) -> bool:
        bounds = ((GRID[index] * np.array(each.gamma[index]), each.excess_high) for each in pairs)
        return all((bound >= high).all() for bound, high in bounds)

    least = bisect_left(range(len(GRID)), True, key=covers)
    index = min(least, len(GRID) - 1)
    points = [
        {"seed": pair.seed, "version": version, "gamma": gamma, "bound": GRID[index] * gamma}
        | {"excess": excess, "excess_high": high}
        for pair in sorted(pairs, key=lambda each: each.seed)
        for version, gamma, excess, high in zip(
            pair.versions, pair.gamma[index], pair.excess, pair.excess_high, strict=True
        )
    ]
    return {"eta": GRID[index], "bounded": least < len(GRID), "points": points}
