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
