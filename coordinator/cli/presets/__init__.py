"""Commented configs to start from."""

import json
import re
from importlib import resources
from pathlib import Path

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import DEFAULT_CONFIG
from coordinator.protocol.host.storage import write_durably


def write_preset(folder: Path, preset: str, nodes: str | None = None, **keys: object) -> Path:
    """`nodes` replaces the preset's last section. `keys` are named with their indentation."""
    config = folder / DEFAULT_CONFIG
    if config.exists():
        raise MuteError(f"{config} exists already, and was left as it is.")
    text = resources.files(__name__).joinpath(f"{preset}.yaml").read_text(encoding="utf-8")
    if nodes:
        text = text[: text.index("\nnodes:") + 1] + nodes
    for key, value in keys.items():
        text = re.sub(rf"(?m)^{key}: \S+", f"{key}: {value}", text)
    folder.mkdir(parents=True, exist_ok=True)
    write_durably(config, text.encode())
    return config


def set_assets(config: Path, assets: Path) -> None:
    """Change `world.options.assets` in a config that was written from a preset."""
    text = config.read_text(encoding="utf-8")
    quoted = json.dumps(str(assets), ensure_ascii=False)
    changed, found = re.subn(r"(?m)^( +assets:).*", lambda key: f"{key[1]} {quoted}", text)
    if not found:
        raise MuteError(f"{config} has lost its `assets` line. Put it back under world.options.")
    if changed != text:
        write_durably(config, changed.encode())
