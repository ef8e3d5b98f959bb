"""What a board draws: from a tegrastats log, or measured while it works."""

import math
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from coordinator.protocol.errors import MuteError
from coordinator.protocol.power_config import Power
from edge_runtime.power.costs import Work
from edge_runtime.power.readings import NoReading, Reading
from edge_runtime.power.sampler import sampling
from edge_runtime.power.sources import open_source
from edge_runtime.power.tegrastats import read_log

MIN_SAMPLES = 3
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
    """Idle for `seconds`, then repeat each job for as long. A job returns the units it did.

    Of the limits, only `pause_temperature` applies, and reaching it is an error.
    """
    period_s = budget_config.sample_period
    if not (MIN_SAMPLES + 1) * period_s <= seconds < math.inf:
        raise MuteError(
            f"Measure for at least {(MIN_SAMPLES + 1) * period_s:g} s, "
            f"which is {MIN_SAMPLES + 1} sample periods."
        )
    busy = threading.Event()
    results: list[Reading | NoReading] = []

    def phase(job: Callable[[], int]) -> tuple[list[Reading], int, float]:
        # A sample that is already on its way may belong to what came before.
        first, began, units = len(results) + 1, time.monotonic(), 0
        while time.monotonic() - began < seconds or len(results) < first + MIN_SAMPLES:
            _checked(results[-1], budget_config)
            units += job()
        elapsed_s = time.monotonic() - began
        return [_checked(result, budget_config) for result in results[first:]], units, elapsed_s

    def rest() -> int:
        time.sleep(period_s / 2)
        return 0

    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        source = open_source(budget_config, board, Path(folder), config_folder, busy.is_set)
        with sampling(source, period_s, results.append):
            idle_w = fmean(reading.watts for reading in phase(rest)[0])
            busy.set()
            for work, job in jobs.items():
                job()  # The first call pays for caches and compilation.
                costs[work] = _cost(work, *phase(job), idle_w)
    readings = [result for result in results if isinstance(result, Reading)]
    return {
        "source": readings[-1].source,
        "simulated": budget_config.simulated,
        "idle_w": idle_w,
        "peak_c": max((r.celsius for r in readings if r.celsius is not None), default=None),
        "work": costs,
        "suggested": _suggest(budget_config, idle_w, list(costs.values())) if costs else {},
    }


def _checked(result: Reading | NoReading, config: Power) -> Reading:
    if isinstance(result, NoReading):
        raise MuteError(f"Cannot measure without telemetry: {result}.")
    if (limit := config.pause_temperature) is not None:
        if result.celsius is None:
            raise MuteError("Cannot keep to pause_temperature: the temperature is unreadable.")
        if result.celsius >= limit:
            raise MuteError(
                f"The board reached {result.celsius:.1f} C, and pause_temperature is {limit:g} C. "
                "Let it cool, and measure for less time."
            )
    return result


def _cost(
    work: Work, readings: list[Reading], units: int, elapsed_s: float, idle_w: float
) -> dict[str, float]:
    if units <= 0:
        raise MuteError(f"No {work} was done in {elapsed_s:.0f} s, so its cost is unknown.")
    mean_w, unit_s = fmean(reading.watts for reading in readings), elapsed_s / units
    return {
        "units": units,
        "samples": len(readings),
        "mean_w": mean_w,
        "peak_w": max(reading.watts for reading in readings),
        "seconds_per_unit": unit_s,
        "joules_per_unit": mean_w * unit_s,
        "joules_above_idle_per_unit": (mean_w - idle_w) * unit_s,
    }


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
