"""Where a published backbone comes from."""

from dataclasses import dataclass
from pathlib import Path

Location = Path | str
"""A folder on this machine, or the name of a repository on the Hugging Face hub."""


@dataclass(frozen=True)
class Source:
    """The keys under `model` in testbed.yaml. None stands for what upstream uses."""

    checkpoint: Location | None = None
    tokenizer: Location | None = None
    vq: Location | None = None
    """The action autoencoder of a MiniVLA with VQ tokens."""
    dataset: str | None = None
    """Whose statistics to use, where the checkpoint has several."""
