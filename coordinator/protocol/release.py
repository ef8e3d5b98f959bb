"""Short names for the code and the settings that a machine runs, to show where two differ."""

import hashlib
from functools import cache
from pathlib import Path

from coordinator.protocol.config.testbed import Testbed

_SHARED = {"seed", "backbone", "training", "deletion", "world"}


@cache
def code_digest(*also: str) -> str:
    """Of the source that a testbed runs, and of the packages in `also`."""
    root = Path(__file__).parents[2]
    packages = *also, "coordinator", "edge_runtime", "models"
    files = sorted(file for package in packages for file in (root / package).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def config_digest(testbed: Testbed) -> str:
    """Of the sections that must agree everywhere. A world's options may name a machine's paths."""
    text = testbed.model_dump_json(include=_SHARED, exclude={"world": {"options"}})
    return hashlib.sha256(text.encode()).hexdigest()[:12]
