"""Where a node acts. A user's own robot implements `World`: see docs/worlds.md."""

from edge_runtime.worlds.interface import Episode, Observation, Scripted, World

__all__ = ["Episode", "Observation", "Scripted", "World"]
