"""MiniVLA cut in three: the prefix and the decode step, which are frozen, and the head.

Keys and values pass between the parts as one tensor, step × layer × (key, value) × attention
head × token × channel, since an exported graph cannot take transformers' cache objects.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from transformers.models.qwen2.modeling_qwen2 import rotate_half

from models.minivla.network import MiniVla
from models.minivla.tokens import PAD

_MASKED = -1e4
"""Added to a hidden token's attention score. It fits in 16 bits."""


def to_pixels(images: NDArray[np.uint8], size: int) -> NDArray[np.float32]:
    """Camera frames as the prefix takes them."""
    if images.shape[1:3] != (size, size):
        resized = [
            Image.fromarray(i).resize((size, size), Image.Resampling.BICUBIC) for i in images
        ]
        images = np.array(resized)
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), dtype=np.float32) / np.float32(255)


class _Layers(nn.Module):
    """Some consecutive layers of the Qwen2 decoder."""

    def __init__(self, network: MiniVla, which: slice) -> None:
        super().__init__()
        self.layers = nn.ModuleList(network.llm.model.layers[which])
        self.rotary = network.llm.model.rotary_emb

    def run(self, hidden: Tensor, present: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """Pass new tokens through the layers. Returns them, and their keys and values.

        `present` is 1 for each past and new token that is not padding. Padding takes no position.
        """
        new = hidden.shape[1]
        cos, sin = self.rotary(hidden, (present.cumsum(1) - 1)[:, -new:])
        order = torch.arange(present.shape[1], device=hidden.device)
        visible = (order[None, :] <= order[-new:, None]) & (present[:, None, :] > 0)
        mask = torch.where(visible, 0.0, _MASKED)[:, None]
        memory = []
        for index, layer in enumerate(self.layers):
            before = None if past is None else past[:, index]
            hidden, pair = _decoder_layer(layer, hidden, (cos[:, None], sin[:, None]), mask, before)
            memory.append(pair)
        return hidden, torch.stack(memory, dim=1)

    def run_actions(self, hidden: Tensor, prefix_present: Tensor, past: Tensor) -> Tensor:
        """Pass the action positions, which follow the prefix, through the layers."""
        present = torch.cat([prefix_present, torch.ones_like(hidden[:, :, 0])], dim=1)
        return self.run(hidden, present, past)[0]


def _decoder_layer(
    layer: Any, hidden: Tensor, rotation: tuple[Tensor, Tensor], mask: Tensor, past: Tensor | None
) -> tuple[Tensor, Tensor]:
    attention, (cos, sin) = layer.self_attn, rotation
    normed = layer.input_layernorm(hidden)
    query, key, value = (
        projection(normed).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    query, key = (each * cos + rotate_half(each) * sin for each in (query, key))
    pair = torch.stack([key, value], dim=1)
    key, value = (pair if past is None else torch.cat([past, pair], dim=3)).unbind(1)
    # Query heads that share a key head are folded into the token axis, so keys are not copied.
    groups = attention.num_key_value_groups
    query = query.unflatten(1, (-1, groups)).flatten(2, 3)
    scores = query @ key.transpose(2, 3) * attention.scaling + mask.repeat(1, 1, groups, 1)
    mixed = (scores.softmax(-1) @ value).unflatten(2, (groups, -1)).flatten(1, 2)
    hidden = hidden + attention.o_proj(mixed.transpose(1, 2).flatten(2))
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden)), pair


class Prefix(_Layers):
    """An image and a prompt to the keys and values of the lower layers and of the head's."""

    def __init__(self, network: MiniVla) -> None:
        super().__init__(network, slice(None))
        self.network = network

    def forward(self, pixels: Tensor, prompt: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        text, patches = self.network.llm.model.embed_tokens(prompt), self.network.see(pixels)
        hidden = torch.cat([text[:, :1], patches, text[:, 1:]], dim=1)
        words = (prompt != PAD).to(hidden.dtype)
        present = torch.cat([words[:, :1], torch.ones_like(patches[:, :, 0]), words[:, 1:]], dim=1)
        _, memory = self.run(hidden, present, None)
        split = -self.network.config.head_layers
        return memory[:, :split], memory[:, split:], present


class DecodeStep(_Layers):
    """The tokens at the action positions so far, through the frozen lower layers."""

    def __init__(self, network: MiniVla) -> None:
        super().__init__(network, slice(-network.config.head_layers))
        self.embed = network.llm.model.embed_tokens

    def forward(self, tokens: Tensor, lower: Tensor, present: Tensor) -> Tensor:
        return self.run_actions(self.embed(tokens), present, lower)


class Head(_Layers):
    """The last layers, at the action positions only, to logits over the action tokens."""

    LORA_TARGETS = r"layers\.\d+\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj"

    def __init__(self, network: MiniVla) -> None:
        super().__init__(network, slice(-network.config.head_layers, None))
        self.norm = network.llm.model.norm
        self.output = network.llm.lm_head
        self._bins = network.config.action_bins

    def forward(self, hidden: Tensor, upper: Tensor, present: Tensor) -> Tensor:
        hidden = self.norm(self.run_actions(hidden, present, upper))
        return nn.functional.linear(hidden, self.output.weight[-self._bins :])
