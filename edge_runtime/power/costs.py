"""What each kind of work has been seen to cost."""

from typing import Literal, NamedTuple

Work = Literal["rollout", "encode", "step", "erase", "audit"]
"""A unit is one rollout, for collection or an audit; one trajectory's pass through the backbone;
one training step; one erasure step; or the scoring of one trajectory by the head."""


class Batch(NamedTuple):
    units: int
    seconds: float

    def bound_s(self, units: int) -> float:
        """Fewer units take no longer, and more take no longer each."""
        return self.seconds * max(1.0, units / self.units)


class Cost(NamedTuple):
    """Estimates that lean high: they rise at once, and fall over several observations.

    Rollouts run side by side, so a wave of 4 costs far more than 4/128 of a wave of 128. Times
    are therefore kept by size of batch, one for each power of two.
    """

    batches: tuple[Batch, ...] = ()
    recent_unit_s: tuple[float, float] = (0.0, 0.0)
    """Seconds a unit in the last two batches."""
    last_w: float | None = None
    high_w: float | None = None

    def seconds(self, units: int) -> float:
        return min([batch.bound_s(units) for batch in self.batches])

    def units_within(self, seconds: float) -> int:
        fits = [int(b.units * seconds / b.seconds) for b in self.batches if b.seconds <= seconds]
        return max(fits, default=0)

    def timed(self, units: int, seconds: float) -> "Cost":
        seconds = estimate = max(seconds, 1e-6)
        batches = []
        for batch in self.batches:
            bound_s = batch.bound_s(units)
            if batch.units.bit_length() == units.bit_length():
                estimate = _lean_high(batch.seconds * units / batch.units, seconds)
            elif bound_s < seconds:
                batches.append(Batch(batch.units, batch.seconds * seconds / bound_s))
            else:
                batches.append(batch)
        recent = (self.recent_unit_s[1], seconds / units)
        return Cost((*batches, Batch(units, estimate)), recent, self.last_w, self.high_w)

    def sampled(self, watts: float) -> "Cost":
        return Cost(self.batches, self.recent_unit_s, watts, _lean_high(self.high_w or 0.0, watts))


def _lean_high(estimate: float, seen: float) -> float:
    """One slow warm-up is forgotten at once, by the cap at twice what was seen."""
    return max(seen, min(2 * seen, 0.8 * estimate + 0.2 * seen))
