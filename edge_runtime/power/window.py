"""Energy and busy time over a sliding window."""

from collections import deque
from collections.abc import Iterable

SLOTS = 200
Slot = tuple[float, float, float, float]
"""When it was last added to, its joules, the seconds those cover, and its busy seconds."""


class Window:
    """Running totals. A slot leaves only when all of it is old, so they never fall short."""

    def __init__(self, length_s: float, slots: Iterable[Slot] = ()) -> None:
        self._length_s, self._width_s = length_s, length_s / SLOTS
        self.slots = deque(slots)
        self.joules = sum(slot[1] for slot in self.slots)
        self.metered_s = sum(slot[2] for slot in self.slots)
        self.busy_s = sum(slot[3] for slot in self.slots)

    def add(self, at: float, joules: float, metered_s: float, busy_s: float) -> None:
        self.joules += joules
        self.metered_s += metered_s
        self.busy_s += busy_s
        if self.slots and self.slots[-1][0] // self._width_s == at // self._width_s:
            last = self.slots.pop()
            joules, metered_s, busy_s = joules + last[1], metered_s + last[2], busy_s + last[3]
        self.slots.append((at, joules, metered_s, busy_s))

    def slide(self, now: float) -> None:
        while self.slots and self.slots[0][0] <= now - self._length_s:
            _, joules, metered_s, busy_s = self.slots.popleft()
            self.joules -= joules
            self.metered_s -= metered_s
            self.busy_s -= busy_s
