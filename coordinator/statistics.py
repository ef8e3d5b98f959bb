"""IRR and BLI with their 95% intervals, from the nodes' counts. No I/O."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from coordinator.protocol.codec import Record
from coordinator.protocol.messages import Attack, Tally

MIN_GAP = 0.1
"""An FSR that is nearer than this to the floor shows no behaviour of the forget set's own."""
_DRAWS = 20_000
_Z, _Z_POWER = 1.96, 0.84


class Estimate(Record):
    value: float
    low: float
    high: float


def total(tallies: Iterable[Tally]) -> Tally:
    each = list(tallies)
    return Tally(hits=sum(t.hits for t in each), rollouts=sum(t.rollouts for t in each))


def regeneration(before: Tally, after: Tally, floor: Tally) -> Estimate | None:
    """IRR = max(0, FSR_K − floor) / (FSR_before − floor), or None where that is undefined.

    The interval takes each rate from its Jeffreys posterior. It covers the rollouts' chance, but
    not the chance in training the adapter that gives the floor.
    """
    if before.rate is None or after.rate is None or floor.rate is None:
        return None
    if before.rate - floor.rate < MIN_GAP:
        return None
    was, now, least = _plausible_rates(before, after, floor)
    draws = np.maximum(now - least, 0) / np.maximum(was - least, 0.01)
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    value = max(0.0, after.rate - floor.rate) / (before.rate - floor.rate)
    return Estimate(value=value, low=min(low, value), high=max(high, value))


def largest_excess(after: Tally, floor: Tally) -> float:
    """The top of the interval for FSR_K − floor."""
    now, least = _plausible_rates(after, floor)
    return float(np.quantile(now - least, 0.975))


def _plausible_rates(*tallies: Tally) -> list[NDArray[np.float64]]:
    rng = np.random.default_rng(0)
    return [rng.beta(t.hits + 0.5, t.rollouts - t.hits + 0.5, _DRAWS) for t in tallies]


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
