"""Instructions and actions as token ids."""

import re
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

PAD, BEGIN, ACT = 0, 1, 2
"""Padding, the first token of every prompt, and the last, which asks for an action."""
_FIRST_WORD = 3


class ActionTokens:
    """MiniVLA's scheme: uniform bins over [-1, 1], counted back from the vocabulary's end."""

    def __init__(self, vocab_size: int, bins: int) -> None:
        self.first_id = vocab_size - bins
        self._vocab_size = vocab_size
        self._edges = np.linspace(-1, 1, bins)
        self._centres = ((self._edges[:-1] + self._edges[1:]) / 2).astype(np.float32)

    def encode(self, actions: NDArray[np.float32]) -> NDArray[np.int64]:
        bins = np.digitize(np.clip(actions, -1, 1), self._edges)
        return (self._vocab_size - bins).astype(np.int64)

    def decode(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._centres[np.minimum(self._vocab_size - ids - 1, len(self._centres) - 1)]


def word_ids(instruction: str, vocab_size: int) -> list[int]:
    """The nano tokenizer. Words are hashed below `vocab_size`, so any instruction has ids."""
    words = re.findall(r"\w+", instruction.casefold())
    return [_FIRST_WORD + zlib.crc32(word.encode()) % (vocab_size - _FIRST_WORD) for word in words]


def prompts(instructions: Sequence[str], vocab_size: int, words: int) -> NDArray[np.int64]:
    """BEGIN and each instruction, padded to `words` words."""
    ids = np.full((len(instructions), 1 + words), PAD, dtype=np.int64)
    for row, instruction in zip(ids, instructions, strict=True):
        tokens = [BEGIN, *word_ids(instruction, vocab_size)]
        row[: len(tokens)] = tokens
    return ids


def action_inputs(action_ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """The tokens at the action positions, given the action tokens that are already known."""
    return np.pad(action_ids, ((0, 0), (1, 0)), constant_values=ACT)
