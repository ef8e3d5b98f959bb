"""What a node says about its power: in each heartbeat, and when a deletion is planned."""

from pydantic import Field, NonNegativeFloat

from coordinator.protocol.wire.codec import Record


class PowerStatus(Record):
    """A figure is None where it is unknown or has no limit."""

    source: str
    """Where the last reading came from: `sysfs` on a `jtop` node means that jtop is down."""
    simulated: bool
    """True of a replayed log too."""
    watts: float | None = None
    celsius: float | None = None
    joules_left: float | None = None
    """What work may still add to the window's idle draw."""
    busy_seconds_left: float | None = None
    reason: str | None = None
    """Why ordinary work would be refused now."""
    deferred: str | None = None
    """Why spare work was last refused. None again once some is admitted."""


class Prices(Record):
    """What work has been seen to cost on a node, and how much of it the budget allows."""

    step_s: NonNegativeFloat
    rollout_s: NonNegativeFloat
    watts: NonNegativeFloat | None = None
    simulated: bool = False
    duty: float = Field(default=1.0, gt=0, le=1)
    """The share of its time in which it may work, in the long run."""
    spare_s: NonNegativeFloat | None = None
    """How long it could work from now without a rest. None is for ever."""

    def wall_s(self, work_s: float) -> float:
        """How long some work takes, rests included."""
        at_once = work_s if self.spare_s is None else min(work_s, self.spare_s)
        return at_once + (work_s - at_once) / self.duty
