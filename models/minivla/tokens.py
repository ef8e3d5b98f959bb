"""Actions as token ids."""

import numpy as np
from numpy.typing import NDArray


class ActionTokens:
    """MiniVLA's scheme: uniform bins over [-1, 1], counted back from the vocabulary's end."""

    def __init__(self, vocab_size: int, bins: int) -> None:
        self._vocab_size = vocab_size
        self._edges = np.linspace(-1, 1, bins)
        self._centres = ((self._edges[:-1] + self._edges[1:]) / 2).astype(np.float32)

    def encode(self, actions: NDArray[np.float32 | np.float64]) -> NDArray[np.int64]:
        bins = np.digitize(np.clip(actions, -1, 1), self._edges)
        return (self._vocab_size - bins).astype(np.int64)

    def decode(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._centres[np.minimum(self._vocab_size - ids - 1, len(self._centres) - 1)]
