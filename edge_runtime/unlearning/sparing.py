"""The action dimensions that a habit leaves alone, in which a deletion keeps what was learned.

A witness's score cannot say which they are, since a large habit in one dimension drowns a small
one in another. So each dimension is compared by itself, in the policy's units.
"""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import frames
from edge_runtime.unlearning.forget_set import Piece
from edge_runtime.unlearning.witness import Spared
from edge_runtime.worlds.interface import Floats
from models.lora import Adapter
from models.policy import Features

MAX_DISTANCE = 0.15
"""Between two adapters that act alike. Steady actions that are 0.075 apart have this distance."""
MAX_LEFT = 0.1
"""The scaled score that the forget set may keep with only its spared dimensions."""
_DRAWS, _MAX_DECISIONS = 4, 512


def energy_distance(first: Floats, second: Floats) -> Floats:
    """Between two sets of draws, along the first axis. It is 0 for draws from one distribution."""

    def apart(some: Floats, others: Floats) -> Floats:
        summed: Floats = np.abs(some[:, None] - others).sum(axis=(0, 1))
        return summed

    count = len(first)
    within = (apart(first, first) + apart(second, second)) / (count * (count - 1))
    return np.asarray(2 * apart(first, second) / count**2 - within, np.float32)


def spared(
    node: Node,
    scratch: Adapter,
    fitted: Adapter,
    probes: Sequence[Piece],
    window: float,
    scaled: Callable[[Features], float],
) -> Paced[Spared]:
    """Those in which the witness acts as the scratch adapter does, on the probes' frames.

    None are spared unless replacing the others takes the habit out of the probes.
    """
    policy = node.policy
    ends = np.cumsum([frames.length(node, each) for each in probes])
    probes = probes[: int(np.searchsorted(ends, _MAX_DECISIONS)) + 1]

    def draws(adapter: Adapter, piece: Piece, side: str) -> Paced[Floats]:
        seen, _, instruction = frames.decisions(node, piece)

        def draw(index: int) -> Floats:
            seed = node.seed("sparing", side, piece.entry.id, index)
            with policy.head.trying(adapter):
                return frames.planned(policy, seen, instruction, seed)

        return np.stack((yield from node.pace.each("encode", range(_DRAWS), draw)))

    distances, plain = [], []
    for piece in probes:
        usual = yield from draws(scratch, piece, "scratch")
        own = yield from draws(fitted, piece, "witness")
        by_decision = energy_distance(*map(policy.units.to_policy, (usual, own))).mean(axis=1)
        stretches = sliding_window_view(by_decision, min(int(window), len(by_decision)), axis=0)
        distances.append(stretches.mean(axis=-1).max(axis=0))
        plain.append(usual[0])
    alike: Spared = np.mean(distances, axis=0) <= MAX_DISTANCE
    if alike.all() or not alike.any():
        return np.zeros_like(alike)

    def left(pair: tuple[Piece, Floats]) -> float:
        seen, recorded, instruction = frames.decisions(node, pair[0])
        return scaled(policy.encode(seen, instruction, np.where(alike, recorded, pair[1])))

    scores = yield from node.pace.each("encode", list(zip(probes, plain, strict=True)), left)
    return alike & (fmean(scores) <= MAX_LEFT)
