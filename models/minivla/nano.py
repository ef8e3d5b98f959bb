"""The codec of `minivla-nano`."""

from pathlib import Path

from models.images import to_pixels
from models.minivla.codec import Ids
from models.minivla.config import NANO
from models.minivla.tokens import ActionTokens
from models.policy import Floats, Pixels
from models.words import hashed_prompt


class NanoCodec:
    """One token for each dimension of any world's action, which needs no normalising."""

    action_ids = range(NANO.vocab_size - NANO.action_bins, NANO.vocab_size)
    horizon = replan = 1
    greedy = False
    _actions = ActionTokens(NANO.vocab_size, NANO.action_bins)

    def tokens(self, action_dim: int) -> int:
        return action_dim

    def pixels(self, images: Pixels) -> Floats:
        return to_pixels(images, NANO.image_size)

    def prompt(self, instruction: str) -> list[int]:
        return hashed_prompt(instruction, self.action_ids.start)

    def encode(self, chunks: Floats) -> Ids:
        return self._actions.encode(chunks[:, 0])

    def decode(self, ids: Ids) -> Floats:
        return self._actions.decode(ids)[:, None]

    def save(self, folder: Path) -> None:
        """It has no state."""

    @classmethod
    def load(cls, folder: Path) -> "NanoCodec":
        return cls()
