"""A prismatic checkpoint's tensors, which have timm's names, as a `MiniVla`."""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor, nn
from transformers.initialization import no_init_weights

from models.errors import ModelError
from models.minivla.config import FULL, MiniVlaConfig
from models.minivla.network import MiniVla
from models.stored import Shape, Stored, fill

_DINO = "model.vision_backbone.dino_featurizer"
_SIGLIP = "model.vision_backbone.siglip_featurizer"
_LLM = "model.llm_backbone.llm"
_TIMM_NAMES = {
    r"^embeddings\.(patch_embeddings\.projection|patch_embedding)": "patch_embed.proj",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.register_tokens": "reg_token",
    r"^(post_)?layernorm": "norm",
    r"^encoder\.layers?": "blocks",
    r"(attention|self_attn)\.(o|out)_proj": "attn.proj",
    r"(attention|self_attn)\.[qkv]_proj": "attn.qkv",
    r"layer_norm(\d)": r"norm\1",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


def read_network(file: Path, action_bins: int) -> MiniVla:
    stored = Stored(file)
    if f"{_LLM}.model.norm.weight" in stored and not any("vision_backbone" in n for n in stored):
        raise ModelError(
            f"{file} lacks vision_backbone, as the checkpoints of a run with frozen towers do. "
            "Copy that entry in from the checkpoint that the run started from."
        )
    with no_init_weights():
        network = MiniVla.untrained(_sizes(stored, action_bins))
    for tower, prefix in ((network.dino, _DINO), (network.siglip, _SIGLIP)):
        tower.set_attn_implementation("eager")
        fill(tower, partial(_from_timm, stored, prefix))
    fill(network.projector, lambda n, shape: stored.take(f"model.projector.projector.{n}", shape))
    fill(network.llm, lambda name, shape: stored.take(f"{_LLM}.{name}", shape))
    # The file has the tied matrix twice. Upstream is left with the one that it loads last.
    network.llm.model.embed_tokens.weight = network.llm.lm_head.weight
    stored.ignore(rf"{_SIGLIP}\.attn_pool\..*|optimizer\..*")
    stored.finish()
    return network.eval()


def _sizes(stored: Stored, action_bins: int) -> MiniVlaConfig:
    """Shapes do not show how attention is split, so that is as published: see `FULL`."""
    tower_width, _, patch_size, _ = stored.shape(f"{_DINO}.patch_embed.proj.weight", 4)
    siglip_mlp_width, siglip_width = stored.shape(f"{_SIGLIP}.blocks.0.mlp.fc1.weight", 2)
    vocab_size, width = stored.shape(f"{_LLM}.model.embed_tokens.weight", 2)
    keys = f"{_LLM}.model.layers.0.self_attn.k_proj.weight"
    groups, rest = divmod(width, stored.shape(keys, 2)[0])
    if rest or width % (groups * FULL.key_value_heads):
        raise stored.refuse(f"has {keys} in a shape that does not divide into attention heads")
    if tower_width % FULL.tower_heads or siglip_width % FULL.tower_heads:
        raise stored.refuse(f"has towers that do not divide into {FULL.tower_heads} heads")
    layers = stored.layers(f"{_LLM}.model.layers")
    return replace(
        FULL,
        image_size=patch_size * math.isqrt(stored.shape(f"{_DINO}.pos_embed", 3)[1]),
        patch_size=patch_size,
        tower_width=tower_width,
        tower_layers=stored.layers(f"{_DINO}.blocks"),
        siglip_width=siglip_width,
        siglip_layers=stored.layers(f"{_SIGLIP}.blocks"),
        siglip_mlp_width=siglip_mlp_width,
        width=width,
        mlp_width=stored.shape(f"{_LLM}.model.layers.0.mlp.up_proj.weight", 2)[0],
        layers=layers,
        head_layers=max(1, min(FULL.head_layers, layers // 2)),
        attention_heads=groups * FULL.key_value_heads,
        vocab_size=vocab_size,
        action_bins=action_bins,
    )


def _from_timm(stored: Stored, tower: str, name: str, shape: Shape) -> Tensor:
    if name == "embeddings.mask_token":  # Only DINO's pretraining uses it.
        return stored.take(f"{tower}.cls_token", (1, *shape)).new_zeros(tuple(shape))
    if name == "embeddings.position_embeddings":  # timm's DINO gives the class token no position.
        patches = stored.take(f"{tower}.pos_embed", (1, shape[1] - 1, shape[2]))
        return nn.functional.pad(patches, (0, 0, 1, 0))
    if name == "embeddings.position_embedding.weight":
        return stored.take(f"{tower}.pos_embed", (1, *shape))[0]
    theirs = name
    for pattern, replacement in _TIMM_NAMES.items():
        theirs = re.sub(pattern, replacement, theirs)
    if third := re.search(r"\.([qkv])_proj\.", name):
        fused = stored.take(f"{tower}.{theirs}", (3 * shape[0], *shape[1:]))
        return fused.chunk(3)["qkv".index(third[1])]
    return stored.take(f"{tower}.{theirs}", shape)
