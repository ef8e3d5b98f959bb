"""What a node says about its power in each heartbeat."""

from coordinator.protocol.codec import Record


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
