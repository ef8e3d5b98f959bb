"""The sizes of a MiniVLA."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MiniVlaConfig:
    image_size: int
    patch_size: int
    tower_width: int
    tower_layers: int
    """MiniVLA reads each tower before the last of these blocks."""
    width: int
    mlp_width: int
    layers: int
    head_layers: int
    """How many of the decoder's last layers carry LoRA."""
    attention_heads: int
    key_value_heads: int
    vocab_size: int
    action_bins: int
    tower_heads: int = 2
    siglip_width: int | None = None
    """With the next two: SigLIP's sizes, where they are not DINO's."""
    siglip_layers: int | None = None
    siglip_mlp_width: int | None = None
    rope_theta: float = 10_000.0


NANO = MiniVlaConfig(
    image_size=32,
    patch_size=8,
    tower_width=32,
    tower_layers=3,
    width=64,
    mlp_width=192,
    layers=4,
    head_layers=2,
    attention_heads=4,
    key_value_heads=2,
    vocab_size=2048,
    action_bins=32,
)

FULL = MiniVlaConfig(
    image_size=224,
    patch_size=14,
    tower_width=1024,
    tower_layers=24,
    width=896,
    mlp_width=4864,
    layers=24,
    head_layers=4,
    attention_heads=14,
    key_value_heads=2,
    vocab_size=151_936,
    action_bins=256,
    tower_heads=16,
    siglip_width=1152,
    siglip_layers=27,
    siglip_mlp_width=4304,
    rope_theta=1_000_000.0,
)
"""The published shape: DINOv2 ViT-L, SigLIP So400m and Qwen2.5-0.5B."""
