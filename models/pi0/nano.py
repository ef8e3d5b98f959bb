"""The sizes and the codec of `pi0-nano`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from models.errors import ModelError
from models.images import to_pixels
from models.policy import Floats, Observations
from models.words import hashed_prompt

if TYPE_CHECKING:
    from transformers import PI0Config

IMAGE_SIZE = 32
VOCAB_SIZE = 2048
WIDTH = 8
"""Of states and actions, after padding."""


def config() -> "PI0Config":
    from transformers import PI0Config

    gemma = {"model_type": "gemma", "hidden_size": 64, "intermediate_size": 128}
    gemma |= {"num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 1}
    gemma |= {"head_dim": 32, "vocab_size": VOCAB_SIZE}
    siglip = {"model_type": "siglip_vision_model", "hidden_size": 32, "intermediate_size": 128}
    siglip |= {"num_hidden_layers": 2, "num_attention_heads": 2, "vision_use_head": False}
    siglip |= {"image_size": IMAGE_SIZE, "patch_size": 8}
    vlm = {"model_type": "paligemma", "text_config": dict(gemma), "vision_config": siglip}
    vlm |= {"projection_dim": 64, "image_token_id": VOCAB_SIZE}
    sizes = {"chunk_size": 4, "max_state_dim": WIDTH, "max_action_dim": WIDTH}
    return PI0Config.from_dict({"vlm_config": vlm, "dit_config": gemma, **sizes})


class NanoCodec:
    cameras = 1
    replan = 2

    def check(self, action_dim: int) -> None:
        if action_dim > WIDTH:
            raise ModelError(f"pi0-nano takes actions of up to {WIDTH} numbers, not {action_dim}.")

    def pixels(self, seen: Observations) -> Floats:
        return 2 * to_pixels(seen.images, IMAGE_SIZE)[:, None] - 1

    def prompt(self, instruction: str) -> list[int]:
        return hashed_prompt(instruction, VOCAB_SIZE)

    def state(self, states: Floats) -> Floats:
        return _padded(states[:, :WIDTH])

    def encode(self, chunks: Floats, states: Floats) -> Floats:
        return _padded(chunks)

    def decode(self, chunks: Floats, states: Floats, action_dim: int) -> Floats:
        return chunks[..., :action_dim]

    def save(self, folder: Path) -> None:
        """It has no state."""

    @classmethod
    def load(cls, folder: Path) -> "NanoCodec":
        return cls()


def _padded(values: Floats) -> Floats:
    padded = np.zeros((*values.shape[:-1], WIDTH), np.float32)
    padded[..., : values.shape[-1]] = values
    return padded
