"""Rates, IRR, resemblance and BLI with their intervals, from the nodes' counts. No I/O."""

from collections.abc import Iterable, Sequence
from math import hypot

import numpy as np
from pydantic import NonNegativeInt

from coordinator.protocol.wire.codec import Record
from coordinator.protocol.wire.messages import Attack, Resemblance, Tally

MIN_GAP = 0.1
"""An FSR that is nearer than this to the floor shows no behaviour of the forget set's own."""
ERROR_RATE = 0.05
"""The most chance that a bound on one side is ever wrong, however often its samples grow."""
_DRAWS = 20_000
_Z, _Z_POWER = 1.96, 0.84


class Estimate(Record):
    value: float
    low: float
    high: float


class Sample(Tally):
    """Rollouts that may be added to until they answer a question."""

    extra: NonNegativeInt = 0
    """Those of them that were made for the audit."""
    looks: NonNegativeInt = 0
    """How often it was found unclear, and enlarged."""

    def enlarged(self, tally: Tally, look: bool) -> "Sample":
        return Sample(
            hits=self.hits + tally.hits,
            rollouts=self.rollouts + tally.rollouts,
            extra=self.extra + tally.rollouts,
            looks=self.looks + look,
        )


def share(sample: Tally, looks: int = 0) -> Estimate:
    """Clopper and Pearson's interval: the 95% one at the first look, and wider at each later one.

    Look k spends 1/((k + 1)(k + 2)) of the error rate, and those shares sum to 1. An approximate
    interval would overspend it on the few hits that a floor has.
    """
    # Here, so that a command that judges nothing starts without scipy.
    from scipy.special import betaincinv

    hits, misses = sample.hits, sample.rollouts - sample.hits
    tail = ERROR_RATE / ((looks + 1) * (looks + 2))
    return Estimate(
        value=sample.rate or 0.0,
        low=betaincinv(hits, misses + 1, tail) if hits else 0.0,
        high=betaincinv(hits + 1, misses, 1 - tail) if misses else 1.0,
    )


def difference(first: Tally, second: Tally) -> Estimate:
    """The first rate less the second, with Newcombe's interval. A look at either is one at both."""
    looks = sum(each.looks for each in (first, second) if isinstance(each, Sample))
    a, b = share(first, looks), share(second, looks)
    value = round(a.value - b.value, 12)
    return Estimate(
        value=value,
        low=value - hypot(a.value - a.low, b.high - b.value),
        high=value + hypot(a.high - a.value, b.value - b.low),
    )


def regeneration(before: Tally, after: Tally, floor: Tally) -> Estimate | None:
    """IRR = max(0, FSR_K − floor) / (FSR_before − floor), or None where that is undefined.

    The interval takes each rate from its Jeffreys posterior. It covers the rollouts' chance, but
    not the chance in training the adapter that gives the floor.
    """
    if before.rate is None or after.rate is None or floor.rate is None:
        return None
    if before.rate - floor.rate < MIN_GAP:
        return None
    rng = np.random.default_rng(0)
    was, now, least = (
        rng.beta(t.hits + 0.5, t.rollouts - t.hits + 0.5, _DRAWS) for t in (before, after, floor)
    )
    draws = np.maximum(now - least, 0) / np.maximum(was - least, 0.01)
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    value = max(0.0, after.rate - floor.rate) / (before.rate - floor.rate)
    return Estimate(value=value, low=min(low, value), high=max(high, value))


def pooled(parts: Iterable[tuple[Resemblance, int]]) -> Estimate | None:
    """The holders' resemblances, each weighted by its part of the forget set."""
    each = list(parts)
    if not (whole := sum(size for _, size in each)):
        return None
    value = sum(part.value * size for part, size in each) / whole
    margin = _Z * hypot(*(part.error * size for part, size in each)) / whole
    return Estimate(value=value, low=value - margin, high=value + margin)


def leakage(attacks: Sequence[Attack]) -> Estimate | None:
    """BLI: the holders' AUCs, pooled by precision.

    The variance is the Mann-Whitney one for a model that leaks nothing. One estimated from the
    scores would be 0 for a handful of samples that happen to separate.
    """
    if not attacks:
        return None
    precisions = _precisions(attacks)
    auc = float(np.average([attack.auc for attack in attacks], weights=precisions))
    margin = _Z / sum(precisions) ** 0.5
    return Estimate(value=auc, low=max(0.0, auc - margin), high=min(1.0, auc + margin))


def detectable(attacks: Sequence[Attack]) -> float | None:
    """How far from a value the true AUC must be for the interval to exclude it 4 times in 5."""
    return (_Z + _Z_POWER) / sum(_precisions(attacks)) ** 0.5 if attacks else None


def _precisions(attacks: Sequence[Attack]) -> list[float]:
    return [12 * a.members * a.non_members / (a.members + a.non_members + 1) for a in attacks]
