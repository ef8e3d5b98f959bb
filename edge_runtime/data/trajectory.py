"""A recorded attempt at a task."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors.numpy

from coordinator.protocol.host.strays import trajectory_id
from edge_runtime.data.frames import Frames
from edge_runtime.worlds.interface import Floats, Pixels
from models.observations import Observations

_CAMERAS = "images", "wrists"
_TYPES = {"float32": "F32", "float64": "F64", "int64": "I64", "uint8": "U8"}


class Motion(NamedTuple):
    actions: Floats
    states: Floats

    @property
    def id(self) -> str:
        return trajectory_id(self.actions, self.states)


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Row i of the observations was seen before row i × `stride` of `actions`."""

    task: str
    seed: int | None
    """What `World.start` was given, or None where the recording does not say."""
    images: Frames | Pixels
    states: Floats
    actions: Floats
    wrists: Frames | Pixels | None = None
    stride: int = 1
    positions: Floats | None = None
    """The gripper's, before every action. With a stride of 1, `states` has them."""
    episode: str | None = None
    """What its source calls it."""
    earlier: tuple[Motion, ...] = ()
    """The forms that it had before it was fitted to a world. The first is as it was recorded."""

    @classmethod
    def from_bytes(cls, task: str, seed: int | None, stored: bytes) -> "Trajectory":
        """Up to store format 2, a file had its frames raw, under the cameras' own names."""
        parts: dict[str, Any] = safetensors.numpy.load(stored)
        parts |= {name: Frames.stored(name, parts) for name in _CAMERAS if f"{name}.bytes" in parts}
        return cls(task, seed, stride=int(parts.pop("stride", 1)), **parts)

    def pieces(self) -> Iterator[bytes]:
        """Its file, in safetensors' format. That library would need all the frames in memory."""
        arrays: dict[str, Any] = {"states": self.states, "actions": self.actions}
        if self.stride > 1:
            arrays |= {"stride": np.array(self.stride, np.int64), "positions": self.path}
        cameras = self._cameras()
        for name, frames in cameras.items():
            arrays |= frames.description(name)
        layout = {n: (_TYPES[a.dtype.name], a.shape, a.nbytes) for n, a in arrays.items()}
        layout |= {
            f"{n}.bytes": ("U8", [f.stored_bytes], f.stored_bytes) for n, f in cameras.items()
        }
        header, end = {}, 0
        for name, (dtype, shape, size) in layout.items():
            header[name] = {
                "dtype": dtype,
                "shape": shape,
                "data_offsets": [end, end := end + size],
            }
        text = json.dumps(header).encode()
        yield len(text).to_bytes(8, "little") + text
        yield from (each.tobytes() for each in arrays.values())
        for frames in cameras.values():
            yield from frames.contents()

    def spooled(self, file: IO[bytes]) -> "Trajectory":
        """With its frames at the end of `file`, so that many can wait without memory or files."""
        cameras: dict[str, Any] = {
            name: each.moved_to(file) for name, each in self._cameras().items()
        }
        return replace(self, **cameras)

    def _cameras(self) -> dict[str, Frames]:
        given = {name: getattr(self, name) for name in _CAMERAS}
        return {name: Frames.of(each) for name, each in given.items() if each is not None}

    @cached_property
    def id(self) -> str:
        return trajectory_id(self.actions, self.states)

    @property
    def path(self) -> Floats:
        """Where the gripper went."""
        return self.states[:, :3] if self.positions is None else self.positions

    def between(self, replan: int) -> int:
        """The steps from one of its decisions to the next."""
        return max(1, replan // self.stride) * self.stride

    def decisions(self, horizon: int, replan: int) -> tuple[Observations, Floats]:
        """What a policy that looks every `replan` steps would see, and the actions that followed.

        The last action is held to fill the final chunks.
        """
        rows = slice(None, None, self.between(replan) // self.stride)
        firsts = np.arange(len(self.images))[rows] * self.stride
        steps = np.minimum(firsts[:, None] + np.arange(horizon), len(self.actions) - 1)
        wrists = None if self.wrists is None else self.wrists[rows]
        return Observations(self.images[rows], self.states[rows], wrists), self.actions[steps]
