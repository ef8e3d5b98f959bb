"""Which trajectories leave training, given their influence scores. No I/O."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass


def influence(collected_under: int | None, gamma: Sequence[float], eta: float) -> float:
    """γ(x): η γ of the version that collected it. Versions after the erasure count as 0."""
    if collected_under is None or collected_under >= len(gamma):
        return 0.0
    return eta * gamma[collected_under]


@dataclass(frozen=True)
class Thresholds:
    down_weight: float
    """τd"""
    quarantine: float
    """τq"""

    def weight(self, score: float) -> float:
        """0 means quarantine."""
        if score >= self.quarantine:
            return 0.0
        return 1 - score if score >= self.down_weight else 1.0


def thresholds(
    scores: Sequence[float], leakage_target: float, fixed: float | None = None
) -> Thresholds:
    """Contain from the top until the mean score left is `leakage_target` of what it was.

    The target is relative because a small forget set gives small scores, which any fixed
    threshold would let through. `fixed` is such a τq, for those who want one all the same.
    """
    if leakage_target == 1 and fixed is None:
        return Thresholds(math.inf, math.inf)
    allowed = leakage_target * sum(scores) / len(scores) if scores else 0.0
    if fixed is not None:
        return Thresholds(allowed, fixed)
    soft = Thresholds(down_weight=allowed, quarantine=math.inf)
    quarantine, mass, weight = math.inf, 0.0, 0.0
    # The mean only rises as higher scores are let in, so the first that breaks the target is τq.
    for score, count in sorted(Counter(scores).items()):
        mass += count * soft.weight(score) * score
        weight += count * soft.weight(score)
        if mass > allowed * weight:
            quarantine = score
            break
    return Thresholds(allowed, quarantine)
