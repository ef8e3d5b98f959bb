"""What a board draws while it idles, and while it repeats each kind of work."""

import math
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from coordinator.protocol.config.power import Power
from coordinator.protocol.errors import MuteError
from edge_runtime.power.readings import NoReading, Reading
from edge_runtime.power.sources import open_source, sampling

MIN_SAMPLES = 3
Name = TypeVar("Name", bound=str)


def measure_draw(
    config: Power,
    board: str | None,
    config_folder: Path,
    jobs: Mapping[Name, Callable[[], int]],
    seconds: float,
) -> dict[str, Any]:
    """Idle for `seconds`, then repeat each job for as long. A job returns the units it did.

    Of the limits, only `pause_temperature` applies, and reaching it is an error.
    """
    period_s = config.sample_period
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
            _checked(results[-1], config)
            units += job()
        elapsed_s = time.monotonic() - began
        return [_checked(result, config) for result in results[first:]], units, elapsed_s

    def rest() -> int:
        time.sleep(period_s / 2)
        return 0

    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        source = open_source(config, board, Path(folder), config_folder, busy.is_set)
        with sampling(source, period_s, results.append):
            idle_w = fmean(reading.watts for reading in phase(rest)[0])
            busy.set()
            for work, job in jobs.items():
                job()  # The first call pays for caches and compilation.
                costs[work] = _cost(work, *phase(job), idle_w)
    readings = [result for result in results if isinstance(result, Reading)]
    return {
        "source": readings[-1].source,
        "simulated": config.simulated,
        "idle_w": idle_w,
        "peak_c": max((r.celsius for r in readings if r.celsius is not None), default=None),
        "work": costs,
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
    work: str, readings: list[Reading], units: int, elapsed_s: float, idle_w: float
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
