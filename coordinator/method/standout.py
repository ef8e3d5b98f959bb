"""Whether a holder's part of a forget set has a behaviour of its own. No I/O."""

from collections.abc import Sequence
from typing import Literal

from coordinator.protocol.wire.messages import Retained, Sighting, Tally, total

Standout = Literal["particular", "common", "unknown"]
"""It has one; the retained data behaves as it does; or there is too little to tell."""

MAX_COMMON_LIFT = 0.2
MIN_COMPARED = 5


def standout(sighting: Sighting, retained: Sequence[Retained]) -> Standout:
    """With nothing retained of its tasks, it is held against the scratch adapter's actions."""
    if not sighting.own.throughout.rollouts:
        return "unknown"
    size = sum(each.size for each in retained)
    throughout = total(each.alike.throughout for each in retained)
    in_places = total(each.alike.in_places for each in retained)
    if throughout.rollouts < MIN_COMPARED:
        size, throughout, in_places = 0, sighting.scratch.throughout, sighting.scratch.in_places
    views = (sighting.own.throughout, throughout), (sighting.own.in_places, in_places)
    if any(_lift(own, sighting.size, rest, size) > MAX_COMMON_LIFT for own, rest in views):
        return "particular" if sighting.sees else "unknown"
    return "common" if sighting.planted else "unknown"


def _lift(own: Tally, own_size: int, rest: Tally, rest_size: int) -> float:
    """By how much of itself the behaviour's share of the data falls without the forget set."""
    without = rest.rate or 0.0
    whole = ((own.rate or 0.0) * own_size + without * rest_size) / max(1, own_size + rest_size)
    return 1 - without / whole if whole else 0.0
