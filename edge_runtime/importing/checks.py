"""What a demonstration must satisfy, whichever format it comes in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.protocol.errors import MuteError, unknown
from edge_runtime.worlds.interface import Floats

MAX_DEMO_STEPS = 10_000
MAX_DEMO_BYTES = 512 * 2**20
"""Decoded size. A libero_10 demonstration at 256 px and the step limit has about 100 MiB."""


def check_size(name: str, steps: int, size_bytes: int) -> None:
    if steps > MAX_DEMO_STEPS or size_bytes > MAX_DEMO_BYTES:
        raise MuteError(
            f"{name} has {steps} steps and {size_bytes >> 20} MiB, and the limit is "
            f"{MAX_DEMO_STEPS} steps and {MAX_DEMO_BYTES >> 20} MiB. "
            "Split it, or shrink its frames."
        )


def check_action_size(name: str, size: int, action_dim: int) -> None:
    if size != action_dim:
        raise MuteError(
            f"{name} has actions of size {size}, but this world's have size {action_dim}. "
            "Import it into the world that it was recorded in."
        )


def finite(name: str, numbers: NDArray[Any]) -> Floats:
    with np.errstate(over="ignore"):
        values: Floats = numbers.astype(np.float32)
    if not np.isfinite(values).all():
        raise MuteError(f"{name} holds NaN or infinite values. Remove that demonstration.")
    return values


def other_task(said: str, tasks: Mapping[str, str]) -> MuteError:
    return MuteError(
        f"{unknown('task', said, tasks)} Check world.tasks, or leave such demonstrations out "
        "with `mute-node data import --skip-other-tasks`."
    )
