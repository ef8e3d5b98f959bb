"""The options that a demo was started with, which it keeps for when it resumes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from coordinator.cli.demo.libero import LIBERO
from coordinator.cli.demo.scenario import Scenario
from coordinator.cli.demo.tabletop import TABLETOP
from coordinator.cli.demo.timed import TIMED
from coordinator.deletion.methods import MethodName
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import DEFAULT_CONFIG
from coordinator.protocol.host.storage import write_durably

SCENARIOS = {"tabletop": TABLETOP, "timed": TIMED, "libero": LIBERO}
"""By the preset that each starts from."""
_FILE = "demo.json"


class Choices(BaseModel):
    """Kept in the demo's folder, where it also marks a testbed that the demo may delete from."""

    preset: Literal["tabletop", "timed", "libero"] = "tabletop"
    seed: int = 0
    backbone: str = "minivla-nano"
    method: MethodName | None = "mute"
    """None while a demo that has only trained leaves it open."""

    @property
    def scenario(self) -> Scenario:
        return SCENARIOS[self.preset]


def settle_choices(folder: Path, given: Mapping[str, object], deleting: bool) -> Choices:
    """`given` must agree with what the folder was started with."""
    file = folder / _FILE
    kept = _read(file) if file.exists() else None
    choices = kept or _first(folder, given)
    if choices.method is None and (deleting or "method" in given):
        method = given.get("method", "mute")
        choices = Choices.model_validate(choices.model_dump() | {"method": method})
    for name, value in given.items():
        if (earlier := getattr(choices, name)) != value:
            raise MuteError(f"{folder} holds a demo with --{name} {earlier}. Choose another --dir.")
    if choices != kept:
        folder.mkdir(parents=True, exist_ok=True)
        write_durably(file, choices.model_dump_json().encode())
    return choices


def _read(file: Path) -> Choices:
    try:
        return Choices.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise MuteError(f"{file} was not written by the demo. Choose another --dir.") from error


def _first(folder: Path, given: Mapping[str, object]) -> Choices:
    if (folder / DEFAULT_CONFIG).exists() or (folder / "state").exists():
        raise MuteError(f"{folder} holds a testbed that is not a demo. Choose another --dir.")
    default, *_ = able = Choices.model_validate(given).scenario.backbones
    choices = Choices.model_validate({"backbone": default, "method": None, **given})
    if choices.backbone not in able:
        raise MuteError(
            f"{choices.backbone} cannot learn the tasks of --preset {choices.preset}, since it was "
            f"not pretrained in that world. Leave out --backbone, and the demo uses {default}."
        )
    return choices
