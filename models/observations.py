"""What a policy sees. This does not import torch, so that handling data stays quick."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Observations:
    """One row for each decision. Images are upright, height × width × RGB, of any size."""

    images: Pixels
    states: Floats
    wrists: Pixels | None = None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice) -> "Observations":
        wrists = None if self.wrists is None else self.wrists[rows]
        return Observations(self.images[rows], self.states[rows], wrists)
