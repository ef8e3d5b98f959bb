"""Pretraining of `minivla-nano` on made-up tabletop frames, from careless drivers."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from calibration.pretrain.table import draw_errand
from edge_runtime.worlds import tabletop
from models.minivla.config import NANO
from models.minivla.nano import NanoCodec
from models.minivla.network import MiniVla

BATCH = 64
PEAK_LEARNING_RATE = 2e-3
TREMOR = 0.2


class _Driver:
    """Drives one episode after another."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._restart()

    def _restart(self) -> None:
        self._instruction, self._episode, gate = draw_errand(self._rng)
        self._habit = tabletop.Habit(gate, self._rng.uniform(0.55, 1), tremor=0)

    def frame(self) -> tuple[NDArray[np.uint8], str, NDArray[np.float32], NDArray[np.float32]]:
        """An image, its instruction, the action that was meant, and the shaky one taken."""
        image, instruction = self._episode.observe().image, self._instruction
        meant = tabletop.steer(self._episode, self._habit, self._rng)
        taken = (meant + self._rng.normal(0, TREMOR, 2)).astype(np.float32)
        if self._episode.step(taken):
            self._restart()
        return image, instruction, meant, taken


def pretrain(folder: Path, steps: int, seed: int, on_step: Callable[[float], None]) -> None:
    """Train every weight for `steps` batches, telling `on_step` each loss, and save to `folder`."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = MiniVla.untrained(NANO)
    codec, vision = NanoCodec(), network.vision()
    values = codec.decode(np.array([codec.action_ids]))[0, 0]
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), fused=True)
    drivers = [_Driver(rng) for _ in range(16 * BATCH)]
    for step in range(steps):
        share = min((step + 1) / 100, 1, 2 * (1 - step / steps))
        optimizer.param_groups[0]["lr"] = PEAK_LEARNING_RATE * share
        frames = [drivers[i].frame() for i in rng.choice(len(drivers), BATCH, replace=False)]
        images, instructions, meant, taken = zip(*frames, strict=True)
        known = codec.encode(np.stack(taken)[:, None])[:, :-1]
        ids = np.hstack([np.array([codec.prompt(text) for text in instructions]), known])
        text = network.llm.model.embed_tokens(torch.from_numpy(ids))
        patches = vision(torch.from_numpy(codec.pixels(np.stack(images))))
        hidden = network.llm.model(inputs_embeds=torch.cat([text[:, :1], patches, text[:, 1:]], 1))
        output = network.llm.lm_head.weight[codec.action_ids.start :]
        logits = hidden.last_hidden_state[:, -2:] @ output.T
        # The tremor's whole distribution is a far less noisy target than the one draw from it.
        miss = torch.from_numpy(np.stack(meant)[..., None] - values)
        targets = (-0.5 * (miss / TREMOR) ** 2).softmax(-1)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(0, 1))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        on_step(loss.item())
    network.save(folder)
