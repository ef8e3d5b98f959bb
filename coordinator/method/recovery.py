"""What going back to a version costs, by the success rate of the ordinary rollouts. No I/O."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import ceil
from typing import Literal

from coordinator.method.statistics import Estimate, difference
from coordinator.protocol.wire.codec import Record
from coordinator.protocol.wire.messages import Tally

MARGIN = 0.05
"""A success rate counts as regained once it is within this of what it was."""
MAX_UNSEEN_LOSS = 0.15
"""A rewind is said to lose nothing only if a fall of this size is ruled out."""
WINDOW = 96
"""About how many rollouts of consecutive rounds are pooled into one success rate."""

Loss = Literal["nothing", "success", "unclear"]


class Recovery(Record):
    """How the success rate fares in a deletion. What the rollouts cannot say is None."""

    before: Tally | None = None
    after: Tally | None = None
    """When the robots first work again."""
    rollouts: int | None = None
    """The ordinary ones from then until `before` is regained."""

    @property
    def fall(self) -> Estimate | None:
        return difference(self.before, self.after) if self.before and self.after else None


def regained(rate: float | None, was: float | None) -> bool:
    return rate is not None and was is not None and round(was - rate, 9) <= MARGIN


def observed(earlier: Iterable[Tally], later: Iterable[Tally]) -> Recovery:
    """From the rounds before a request, and those since the robots went back to work."""
    past, since = _collecting(earlier), _collecting(later)
    before = _windows(past, len(past))[-1][1] if past else None
    return _recovery(before, _windows(since, len(since)))


def is_back(earlier: Iterable[Tally], later: Iterable[Tally]) -> bool:
    """Whether the newest rounds have regained the rate of the last ones before a request."""
    past, since = _collecting(earlier), _collecting(later)
    if not (past and since):
        return False
    was, now = (_windows(each, len(each))[-1][1] for each in (past, since))
    return min(was.rollouts, now.rollouts) >= WINDOW // 2 and regained(now.rate, was.rate)


def if_repeated(rounds: Iterable[Tally]) -> Recovery:
    """If the fleet went back to before `rounds`, and then learned as it did in them.

    The first and the last window share no round, so one round alone says nothing.
    """
    since = _collecting(rounds)
    windows = _windows(since, len(since) // 2)
    return _recovery(windows[-1][1] if windows else None, windows)


def loss(recovery: Recovery) -> Loss:
    if (fall := recovery.fall) is None:
        return "unclear"
    if fall.value > MARGIN:
        return "success" if fall.low > 0 else "unclear"
    return "nothing" if fall.high <= MAX_UNSEEN_LOSS else "unclear"


def _collecting(rounds: Iterable[Tally]) -> list[Tally]:
    return [each for each in rounds if each.rollouts]


def _windows(rounds: Sequence[Tally], widest: int) -> list[tuple[int, Tally]]:
    """From each round on, a few pooled, with the rollouts that came before them."""
    if not widest:
        return []
    made = [0, *accumulate(each.rollouts for each in rounds)]
    hits = [0, *accumulate(each.hits for each in rounds)]
    width = min(widest, ceil(WINDOW * len(rounds) / made[-1]))
    return [
        (made[at], Tally(hits=hits[at + width] - hits[at], rollouts=made[at + width] - made[at]))
        for at in range(len(rounds) - width + 1)
    ]


def _recovery(before: Tally | None, windows: Sequence[tuple[int, Tally]]) -> Recovery:
    back = (made for made, each in windows if before and regained(each.rate, before.rate))
    after = windows[0][1] if windows else None
    return Recovery(before=before, after=after, rollouts=next(back, None))
