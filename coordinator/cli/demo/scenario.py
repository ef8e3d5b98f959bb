"""What differs between one world's demo and another's."""

from collections.abc import Mapping
from dataclasses import dataclass

OWNER = "node-1"
"""The node whose demonstrator has the habit, and which asks to be deleted."""


@dataclass(frozen=True)
class Scenario:
    backbones: Mapping[str, int]
    """Those that can learn this world, the default first, each with the owner's demonstrations."""
    others_demonstrations: int
    nodes: str
    """The `nodes` section of its testbed.yaml."""
    rounds: int
    """Before the request."""
    pictured: int
    """How many fresh rollouts each of the report's pictures shows."""
    habit: str
    """What the owner's demonstrator does, as the end of a sentence."""
    legend: str
    """How to find the habit in a picture."""
    others_demonstrator: int | None = None
    """By default each node has its own."""
    every_task: bool = False
    """Whether a node's demonstrations cover the tasks evenly, instead of following its own mix."""
    improves: bool = False
    """Whether the fleet gains from its rollouts. If not, preferring quick ones would only weed out
    a habit that is a detour."""
    assets_variable: str | None = None
    """For a world that downloads assets, the environment variable that names a copy of them."""
