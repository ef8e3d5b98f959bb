"""Commented configs to start from."""

from importlib import resources
from pathlib import Path

from coordinator.protocol.commandline import DEFAULT_CONFIG
from coordinator.protocol.errors import MuteError
from coordinator.protocol.storage import write_durably


def write_preset(folder: Path, preset: str, seed: int = 0, nodes: str | None = None) -> Path:
    """`nodes` replaces the preset's last section."""
    config = folder / DEFAULT_CONFIG
    if config.exists():
        raise MuteError(f"{config} exists already, and was left as it is.")
    text = resources.files(__name__).joinpath(f"{preset}.yaml").read_text(encoding="utf-8")
    if nodes:
        text = text[: text.index("\nnodes:") + 1] + nodes
    folder.mkdir(parents=True, exist_ok=True)
    write_durably(config, text.replace("\nseed: 0\n", f"\nseed: {seed}\n").encode())
    return config
