"""What a sweep can vary."""

from typing import Literal

Parameter = Literal["influence", "threshold", "budget", "eta", "alpha", "granularity", "ablation"]

KEYS = {
    "threshold": "deletion.quarantine_threshold",
    "budget": "deletion.uplink_budget",
    "eta": "deletion.eta",
    "alpha": "world.alpha",
}
ONCE: dict[str, object] = {"deletion.max_erasures": 1}
"""A second erasure would tighten containment, and so hide the effect of what is varied."""
ABLATIONS: dict[str, dict[str, object]] = {
    "whole": ONCE,
    "no-erasure": {"deletion.max_erasures": 0},
    "no-projection": {**ONCE, "deletion.subspace_rank": 0},
    "projection": {**ONCE, "deletion.subspace_rank": 4},
    "no-containment": {**ONCE, "deletion.leakage_target": 1},
    "no-release": {**ONCE, "deletion.release": False},
    "no-relabelling": {**ONCE, "deletion.relabel": False},
    "no-sparing": {**ONCE, "deletion.spare_dimensions": False},
}
VALUES: dict[Parameter, tuple[str, ...]] = {
    "influence": ("0", "0.5", "0.9"),
    "threshold": ("0.1", "0.4", "0.7"),
    "budget": ("5", "7", "14"),
    "eta": ("0.3", "0.6", "0.9"),
    "alpha": ("0.1", "0.3", "3"),
    "granularity": ("trajectory", "client", "task"),
    "ablation": tuple(ABLATIONS),
}
