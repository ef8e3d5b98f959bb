"""Pretraining of `pi0-nano`: one set of weights for the tabletop and for LIBERO's arm."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PI0ForConditionalGeneration
from transformers.utils import logging

from calibration.pretrain.lessons import Lesson
from calibration.pretrain.muon import Muon
from calibration.pretrain.table import table_lessons
from models.observations import Observations
from models.pi0 import nano
from models.pi0.parts import Pi0

TABLE_LESSONS = 40_000
TABLE_BATCH, ARM_BATCH = 16, 32
TABLE_WEIGHT = 0.6
DRAWS = 3
"""Of noise and time for each lesson. They share its prefix, which is most of the work."""
PEAK_LEARNING_RATE = 6e-3


class _Course:
    """One world's lessons, as the network takes them."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        codec = nano.NanoCodec()
        images, states, instructions, chunks = map(np.stack, zip(*lessons, strict=True))
        self._seen = Observations(images, states)
        self._states = torch.from_numpy(codec.state(states))
        self._chunks = torch.from_numpy(codec.encode(chunks, states))
        prompts = [torch.tensor(codec.prompt(instruction)) for instruction in instructions]
        self._prompts = nn.utils.rnn.pad_sequence(prompts, batch_first=True)

    def flow_error(self, network: Pi0, batch: int) -> Tensor:
        rows, vlm = torch.randint(len(self._seen), (batch,)).numpy(), network.model.vlm
        seen = Observations(self._seen.images[rows], self._seen.states[rows])
        pixels, prompts = torch.from_numpy(nano.NanoCodec().pixels(seen)), self._prompts[rows]
        patches = vlm.get_image_features(pixels[:, 0]).pooler_output
        present = nn.functional.pad((prompts > 0).long(), (patches.shape[1], 0), value=1)
        cache = vlm(
            inputs_embeds=torch.cat([patches, vlm.get_input_embeddings()(prompts)], 1),
            attention_mask=present,
            position_ids=present.cumsum(1) - 1,
            token_type_ids=torch.zeros_like(present),
            use_cache=True,
        ).cache
        cache.batch_repeat_interleave(DRAWS)
        error: Tensor = network(
            state=self._states[rows.repeat(DRAWS)],
            actions=self._chunks[rows.repeat(DRAWS)],
            attention_mask=present.repeat_interleave(DRAWS, 0),
            cache=cache,
        ).loss
        return error


def _untrained() -> Pi0:
    """transformers draws weights at a scale that suits the full width, and is too small here."""
    network: Pi0 = PI0ForConditionalGeneration(nano.config())
    for module in network.modules():
        if isinstance(module, nn.Linear):
            module.reset_parameters()
    nn.init.normal_(network.model.vlm.get_input_embeddings().weight, std=0.06)
    return network


def pretrain(
    folder: Path, steps: int, seed: int, on_step: Callable[[float], None], arm: Sequence[Lesson]
) -> None:
    """Train every weight for `steps` batches, telling `on_step` each loss, and save to `folder`."""
    torch.manual_seed(seed)
    driven = table_lessons(np.random.default_rng(seed))
    table = _Course(list(islice(driven, min(steps * TABLE_BATCH, TABLE_LESSONS))))
    libero, network = _Course(arm), _untrained()
    inner: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in network.named_parameters():
        hidden = weight.ndim == 2 and (".layers." in name or "time_mlp" in name)
        (inner if hidden else others).append(weight)
    muon, adam = Muon(inner), torch.optim.AdamW(others, betas=(0.9, 0.98), fused=True)
    for step in range(steps):
        rate = PEAK_LEARNING_RATE * min((step + 1) / 50, 1, 1.5 * (1 - step / steps))
        loss = TABLE_WEIGHT * table.flow_error(network, TABLE_BATCH)
        loss = loss + libero.flow_error(network, ARM_BATCH)
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        adam.param_groups[0]["lr"] = rate
        adam.step()
        muon.step(rate)
        on_step(loss.item())
    logging.disable_progress_bar()
    network.save_pretrained(folder)
