"""What a board draws: from a tegrastats log, or measured while it works."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from coordinator.protocol.config.power import Power
from coordinator.protocol.errors import MuteError
from edge_runtime.power.costs import Work
from edge_runtime.power.measuring import measure_draw
from edge_runtime.power.tegrastats import read_log

SUGGESTED_DUTY = 0.5
UNITS_A_WINDOW = 20
"""A suggested window has room for at least this many of the slowest unit."""
CEILING_HEADROOM = 1.15


def summarise_log(path: Path, interval_s: float | None = None) -> dict[str, Any]:
    """`interval_s` is the time between samples, for a log without stamps."""
    if interval_s is not None and not 0 < interval_s < math.inf:
        raise MuteError(f"The interval must be a time above 0 s, not {interval_s:g}.")
    log = read_log(path, interval_s)

    def summary(draws: list[tuple[float, float]]) -> dict[str, float]:
        joules = math.fsum(watts * seconds for watts, seconds in draws)
        mean_w = joules / math.fsum(seconds for _, seconds in draws)
        return {"mean_w": mean_w, "peak_w": max(draws)[0], "joules": joules}

    timed = list(zip(log.samples, log.seconds, strict=True))
    rails = dict.fromkeys(rail for sample in log.samples for rail in sample.rails_w)
    return {
        "samples": len(log.samples),
        "skipped": log.skipped,
        **summary([(sample.watts, seconds) for sample, seconds in timed]),
        "seconds": math.fsum(log.seconds),
        "timed_by": "stamps" if log.timed_by_stamps else "interval",
        "gaps": log.gaps,
        "peak_c": max((s.celsius for s in log.samples if s.celsius is not None), default=None),
        "total_of": list(log.total_rails),
        "rails": {
            rail: summary([(s.rails_w[rail], t) for s, t in timed if rail in s.rails_w])
            for rail in rails
        },
    }


def measure(
    budget_config: Power,
    board: str | None,
    config_folder: Path,
    jobs: Mapping[Work, Callable[[], int]],
    seconds: float,
) -> dict[str, Any]:
    """What `measure_draw` finds, and limits that would suit it."""
    drawn = measure_draw(budget_config, board, config_folder, jobs, seconds)
    costs = list(drawn["work"].values())
    return drawn | {"suggested": _suggest(budget_config, drawn["idle_w"], costs) if costs else {}}


def _suggest(config: Power, idle_w: float, costs: list[dict[str, float]]) -> dict[str, str]:
    """Keys of `power:` under which the hungriest work can run for the duty cycle."""
    duty = config.duty_cycle or SUGGESTED_DUTY
    slowest_s = max(cost["seconds_per_unit"] for cost in costs)
    window_s = math.ceil(max(config.window, UNITS_A_WINDOW * slowest_s / duty))
    busy_w = max(idle_w, *(cost["mean_w"] for cost in costs))
    peak_w = max(idle_w, *(cost["peak_w"] for cost in costs))
    joules = window_s * (idle_w + duty * (busy_w - idle_w))
    return {
        "window": f"{window_s} s",
        "duty_cycle": f"{100 * duty:g}%",
        "energy_per_window": f"{math.floor(joules) + 1} J",
        "max_power": f"{math.ceil(CEILING_HEADROOM * peak_w)} W",
    }
