"""What an adapter would do on stored frames. No robot moves for this."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from edge_runtime.learning.training import take
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning.forget_set import Piece
from models.policy import Features, Floats, Observations, Policy

T = TypeVar("T")
SAMPLES = 32
_MIN_SAMPLES, _MAX_DECISIONS = 4, 4096


def recorded(node: Node, piece: Piece) -> Features:
    return take(node.features.of(piece.entry), piece.rows)


def relabelled(node: Node, piece: Piece, seed: int) -> Features:
    """The piece's frames, with the loaded adapter's actions there."""
    seen, _, instruction = decisions(node, piece)
    return node.policy.encode(seen, instruction, planned(node.policy, seen, instruction, seed))


def decisions(
    node: Node, piece: Piece, task: str | None = None
) -> tuple[Observations, Floats, str]:
    """What was seen, the chunks that were recorded, and its own instruction or `task`'s."""
    seen, chunks = node.store.load(piece.entry).decisions(node.policy.horizon, node.policy.replan)
    return seen[piece.rows], chunks[piece.rows], node.world.tasks[task or piece.entry.task]


def planned(policy: Policy, seen: Observations, instruction: str, seed: int) -> Floats:
    return policy.plan(seen, [instruction] * len(seen), torch.Generator().manual_seed(seed))


def length(node: Node, piece: Piece) -> int:
    """In decisions."""
    return len(range(0, piece.entry.steps, node.policy.replan)[piece.rows])


def sample(
    node: Node,
    pieces: Sequence[Piece],
    read: Callable[[Features], T],
    most: int = SAMPLES,
    first: int = 0,
) -> Paced[list[T]]:
    """`read` for each of the loaded adapter's takes on the pieces, going round them as needed.

    Every adapter gets the same seeds, so that two differ in the adapter alone.
    """
    longest = max(length(node, piece) for piece in pieces)
    takes = range(first, first + max(_MIN_SAMPLES, min(most, _MAX_DECISIONS // longest)))

    def one(index: int) -> T:
        return read(relabelled(node, pieces[index % len(pieces)], node.seed("frames", index)))

    return (yield from node.pace.each("encode", takes, one))
