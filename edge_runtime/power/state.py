"""What a node remembers of its budget, and the file that holds it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.storage import write_durably
from edge_runtime.power.costs import Cost, Work
from edge_runtime.power.window import Slot

FORMAT_VERSION = 1


class Lease(NamedTuple):
    """Work that may follow a save. After a kill, all of it counts as done."""

    seconds: float
    watts: float
    request: int | None


@dataclass(frozen=True)
class State:
    boot: str
    uptime_s: float
    now: float
    """The meter's own time, which carries on across boots. Slots are dated in it."""
    slots: tuple[Slot, ...] = ()
    costs: dict[Work, Cost] = field(default_factory=dict)
    request_j: dict[int, float] = field(default_factory=dict)
    idle_w: float = 0.0
    idle_samples: int = 0
    hot: bool = False
    lease: Lease | None = None


_STATE = TypeAdapter(State)


def save_state(path: Path, state: State) -> None:
    write_durably(path, b'{"format":%d,"state":%b}' % (FORMAT_VERSION, _STATE.dump_json(state)))


def load_state(path: Path) -> State | None:
    if not path.exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT_VERSION:
            raise MuteError(
                f"{path} has format {document['format']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade mute-edge."
            )
        return _STATE.validate_python(document["state"])
    except (ValueError, KeyError, TypeError) as error:
        raise MuteError(
            f"{path} is damaged, so the budget already spent is unknown. Let the node rest for "
            "one window, then delete the file."
        ) from error
