"""A comparison for each value of one parameter, on several seeds."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from calibration.experiments import partition
from calibration.experiments.compare import ARMS, Figures, compare
from calibration.experiments.parameters import ABLATIONS, KEYS, ONCE, Parameter
from calibration.experiments.scenario import Scenario
from calibration.experiments.study import Arm
from calibration.experiments.workers import Spread
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.host.storage import write_durably
from coordinator.protocol.targets import KINDS
from edge_runtime.worlds.loading import load_world


def sweep(
    base: Callable[..., Scenario],
    parameter: Parameter,
    values: Sequence[str],
    seeds: Sequence[int],
    runs: Path,
    spread: Spread,
) -> list[Figures]:
    """One row for each value, seed and method. `base` may be given a granularity."""
    arms: tuple[Arm, ...] = ("before", "counterfactual", "rewind", "mute")
    arms = {"granularity": ARMS, "influence": (*arms, "retrain")}.get(parameter, arms)
    points = {
        (value, seed): _varied(base, parameter, value).changed({"seed": seed})
        for seed in seeds
        for value in values
    }

    def file(scenario: Scenario) -> Path:
        """Results are kept here too, since Ray's workers may be on other machines."""
        return runs / "results" / f"{scenario.name}-{scenario.treatment()}-{len(arms)}.json"

    sharing: dict[str, list[Scenario]] = defaultdict(list)
    for scenario in points.values():
        if not file(scenario).exists():
            sharing[scenario.name].append(scenario)
    runs.mkdir(parents=True, exist_ok=True)
    for done in spread(partial(_compare_all, runs.absolute(), arms), list(sharing.values())):
        for scenario, figures in done:
            write_durably(file(scenario), json.dumps(figures).encode())
    return [
        {parameter: value, "seed": seed, "method": arm} | figures
        for (value, seed), scenario in points.items()
        for arm, figures in json.loads(file(scenario).read_bytes()).items()
    ]


def _compare_all(
    runs: Path, arms: Sequence[Arm], scenarios: list[Scenario]
) -> list[tuple[Scenario, dict[Arm, Figures]]]:
    return [(scenario, compare(scenario, runs, arms)) for scenario in scenarios]


def _varied(base: Callable[..., Scenario], parameter: Parameter, value: str) -> Scenario:
    if parameter == "granularity":
        if value not in KINDS:
            raise unknown("granularity", value, KINDS)
        return base(value)
    if parameter == "ablation":
        if value not in ABLATIONS:
            raise unknown("ablation", value, ABLATIONS)
        return base().changed(ABLATIONS[value])
    try:
        number = float(value)
    except ValueError:
        raise MuteError(f"A value of {parameter} is a number, not {value!r}.") from None
    if parameter == "influence":
        return _with_influence(base(), number)
    once = ONCE if parameter in ("threshold", "eta") else {}
    return base().changed({KEYS[parameter]: number, **once})


def _with_influence(scenario: Scenario, share: float) -> Scenario:
    """Collection starts so late that it makes up about `share` of the retained data."""
    if not 0 <= share < 1:
        raise MuteError(f"An influence fraction is at least 0 and below 1, not {share:g}.")
    testbed = scenario.testbed
    nodes = len(testbed.nodes) - (scenario.granularity == "client")
    shown = scenario.retained * nodes
    if scenario.files:
        dealt = partition.deal(scenario, load_world(testbed, scenario.config_folder))
        shown = sum(map(len, dealt.retained.values()))
    wanted = share / (1 - share) * shown / nodes
    rounds = min(math.ceil(wanted / max(1, testbed.training.rollouts)), scenario.rounds - 1)
    rollouts = max(1, round(wanted / rounds)) if rounds else testbed.training.rollouts
    changes = {"training.warmup_rounds": scenario.rounds - rounds, "training.rollouts": rollouts}
    return scenario.changed(changes)
