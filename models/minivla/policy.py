"""MiniVLA behind the `Policy` interface."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from models.engines import Engine
from models.export import FrozenPart
from models.lora import LoraHead
from models.minivla import tokens
from models.minivla.network import MiniVla
from models.minivla.parts import DecodeStep, Head, Prefix, to_pixels
from models.policy import Features


class MiniVlaPolicy:
    """Emits one token for each of `action_dim` dimensions, for any of `instructions`."""

    def __init__(
        self,
        network: MiniVla,
        compile_part: Callable[[FrozenPart], Engine],
        *,
        fingerprint: str,
        rank: int,
        action_dim: int,
        instructions: Iterable[str],
    ) -> None:
        config = network.config
        self.fingerprint = fingerprint
        self._image_size = config.image_size
        self._action_dim = action_dim
        self._actions = tokens.ActionTokens(config.vocab_size, config.action_bins)
        self._words = max(len(tokens.word_ids(text, config.vocab_size)) for text in instructions)
        # The frozen parts come first: the prefix must see the head's layers without LoRA.
        self._prefix, self._decode = map(compile_part, frozen_parts(network))
        self.head = LoraHead(Head(network), Head.LORA_TARGETS, rank)

    def encode(
        self, images: NDArray[np.uint8], instruction: str, actions: NDArray[np.float32]
    ) -> Features:
        lower, upper, present = self._run_prefix(images, [instruction] * len(images))
        ids = self._actions.encode(actions)
        return {
            "hidden": self._run_decode(ids[:, :-1], lower, present),
            "upper": upper,
            "present": present,
            "targets": torch.from_numpy(ids - self._actions.first_id),
        }

    @torch.no_grad()
    def act(
        self, images: NDArray[np.uint8], instructions: Sequence[str], rng: torch.Generator
    ) -> NDArray[np.float32]:
        lower, upper, present = self._run_prefix(images, instructions)
        ids = np.empty((len(images), self._action_dim), dtype=np.int64)
        for known in range(self._action_dim):
            hidden = self._run_decode(ids[:, :known], lower, present)
            odds = self.head.module(hidden, upper, present)[:, -1].softmax(-1)
            drawn = torch.multinomial(odds, 1, generator=rng)[:, 0]
            ids[:, known] = drawn.numpy() + self._actions.first_id
        return self._actions.decode(ids)

    def step_loss(self, features: Features) -> torch.Tensor:
        logits = self.head.module(features["hidden"], features["upper"], features["present"])
        chosen: torch.Tensor = logits.log_softmax(-1).gather(-1, features["targets"][..., None])
        return -chosen.sum(dim=(1, 2))

    def _run_prefix(
        self, images: NDArray[np.uint8], instructions: Sequence[str]
    ) -> tuple[torch.Tensor, ...]:
        prompts = tokens.prompts(instructions, self._actions.first_id, self._words)
        pixels = to_pixels(images, self._image_size)
        return self._prefix(torch.from_numpy(pixels), torch.from_numpy(prompts))

    def _run_decode(
        self, known: NDArray[np.int64], lower: torch.Tensor, present: torch.Tensor
    ) -> torch.Tensor:
        return self._decode(torch.from_numpy(tokens.action_inputs(known)), lower, present)[0]


def frozen_parts(network: MiniVla) -> tuple[FrozenPart, FrozenPart]:
    """The prefix and the decode step."""
    size, prefix = network.config.image_size, Prefix(network)
    pixels, ids = torch.zeros(2, 3, size, size), torch.full((2, 5), tokens.BEGIN)
    with torch.no_grad():
        lower, _, present = prefix(pixels, ids)
    decode_example = (ids, lower.contiguous(), present)
    return (
        FrozenPart("prefix", prefix, (pixels, ids), [[0], [0, 1]]),
        FrozenPart("decode", DecodeStep(network), decode_example, [[0, 1], [0, 4], [0, 1]]),
    )
