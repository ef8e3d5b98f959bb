"""The CPU time that telemetry and the governor take."""

import resource
import tempfile
import time
from pathlib import Path
from typing import Any

from coordinator.protocol.config.power import Power
from edge_runtime.power.budget import Budget

HEARTBEAT_S = 2.0


def power_overhead(
    config: Power, board: str | None, config_folder: Path, seconds: float, step_s: float = 0.05
) -> dict[str, Any]:
    """Run a budget over steps that only sleep, with a safe point at each.

    It counts this whole process, so run nothing beside it. The jtop reader is counted with its
    start-up, and jtop's own service is not.
    """
    steps = 0
    with tempfile.TemporaryDirectory() as folder:
        budget = Budget(config, board, Path(folder), config_folder)
        own_s, reader_s, began = time.process_time(), _children_cpu_s(), time.monotonic()
        with budget:
            status, beat_at = budget.status(), began
            while time.monotonic() - began < seconds:
                if budget.admit("step", 1, request=1):
                    with budget.doing("step", 1, request=1):
                        time.sleep(step_s)
                    steps += 1
                else:
                    time.sleep(step_s)
                if time.monotonic() >= beat_at:
                    status, beat_at = budget.status(), time.monotonic() + HEARTBEAT_S
        elapsed_s = time.monotonic() - began
        own_s, reader_s = time.process_time() - own_s, _children_cpu_s() - reader_s
    return {
        "source": status.source,
        "simulated": status.simulated,
        "seconds": elapsed_s,
        "steps": steps,
        "agent_cpu_s": own_s,
        "reader_cpu_s": reader_s,
        "percent_of_core": 100 * (own_s + reader_s) / elapsed_s,
    }


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
