"""Backbones by the name that testbed.yaml gives them."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from models.engines.onnx_runtime import OnnxRuntimeEngine
from models.export import exported
from models.minivla.network import MiniVla
from models.minivla.policy import MiniVlaPolicy
from models.policy import Policy

WEIGHTS = Path(__file__).parent / "weights"
GRAPH_FORMAT = 1
"""Raise this when the frozen parts change what they compute, so that caches are refilled."""


def load_policy(backbone: str, rank: int, action_dim: int, instructions: Iterable[str]) -> Policy:
    """The backbone, run by ONNX Runtime. Its graphs are exported on first use."""
    folder = WEIGHTS / backbone
    weights = b"".join(file.read_bytes() for file in sorted(folder.rglob("*.safetensors")))
    identity = f"{backbone}-{hashlib.sha256(weights).hexdigest()[:12]}"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    graphs = cache / "mute" / f"{identity}-graphs-{GRAPH_FORMAT}"
    return MiniVlaPolicy(
        MiniVla.load(folder),
        lambda part: OnnxRuntimeEngine(exported(part, graphs)),
        fingerprint=f"{identity}, rank {rank}, {action_dim} action dimensions",
        rank=rank,
        action_dim=action_dim,
        instructions=instructions,
    )
