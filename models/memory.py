"""How much memory a backbone will take, worked out before it is loaded."""

import os
from collections.abc import Mapping

from models.errors import ModelError
from models.graphs.graph import Precision
from models.layout import Layout
from models.serving import ACTIVATION_BYTES

GIB = 2**30
_BYTES_A_WEIGHT = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1}
_RUNTIME = {"cpu": 3 * GIB // 4, "cuda": 2 * GIB}
"""The system, Python and torch, and on a GPU the CUDA libraries."""


def to_run(
    layout: Layout, precision: Precision, device: str, batch: int, feature_cache: int
) -> dict[str, int]:
    return {
        "engines": _engines(layout, precision, device),
        "head": 4 * layout.head_weights,
        "training": min(ACTIVATION_BYTES, batch * layout.activation_bytes)
        + batch * 4 * layout.memory_values(layout.prefix.usual),
        # A job copies the features that it works on, which are at most half of the cache.
        "features": 3 * feature_cache // 2,
        "runtime": _RUNTIME[device],
    }


def _engines(layout: Layout, precision: Precision, device: str) -> int:
    weights = layout.parts.values()
    widened = (precision, device) == ("fp16", "cpu")
    running = sum(weights) * _BYTES_A_WEIGHT["fp32" if widened else precision]
    if device == "cpu":
        # Measured with π0: ONNX Runtime's peak is about one part above its weights.
        running += running * max(weights) // sum(weights)
    calibrating = max(weights) * _BYTES_A_WEIGHT["fp32"] if precision == "int8" else 0
    return max(running, calibrating)


def to_export(layout: Layout) -> dict[str, int]:
    return {"largest part": 3 * 4 * max(layout.parts.values()), "runtime": _RUNTIME["cpu"]}


def installed() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_room(needs: Mapping[str, int], capacity: int, what: str, where: str, fix: str) -> None:
    if (total := sum(needs.values())) > capacity:
        shares = ", ".join(f"{name} {size / GIB:.1f}" for name, size in needs.items())
        raise ModelError(
            f"{what} needs about {total / GIB:.1f} GiB ({shares}), and {where} has "
            f"{capacity / GIB:.1f} GiB. {fix}"
        )
