"""A recorded attempt at a task."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from edge_runtime.worlds.interface import Floats, Pixels


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Row i of `images` and `states` is what was observed before row i of `actions`."""

    task: str
    seed: int | None
    """What `World.start` was given, or None where the recording does not say."""
    images: Pixels
    states: Floats
    actions: Floats

    @cached_property
    def id(self) -> str:
        """A digest of the motion, so a renamed file or resized frames give the same id."""
        return hashlib.sha256(self.actions.tobytes() + self.states.tobytes()).hexdigest()[:16]

    @property
    def path(self) -> Floats:
        """Where the gripper went."""
        return self.states[:, :3]
