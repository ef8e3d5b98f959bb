"""What `pi0-nano` learns from."""

from typing import NamedTuple

from edge_runtime.worlds.interface import Floats, Pixels


class Lesson(NamedTuple):
    """One decision: what was seen and asked, and the chunk of actions that followed."""

    image: Pixels
    state: Floats
    instruction: str
    chunk: Floats
