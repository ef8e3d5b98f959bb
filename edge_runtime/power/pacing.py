"""Work in portions that the node's power budget admits.

Paced work is a generator that yields wherever the budget says to rest. Those are its safe points:
no episode is under way, and no training step is half done.
"""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from edge_runtime.power.budget import Budget
from edge_runtime.power.costs import Work

T = TypeVar("T")
R = TypeVar("R")
Paced = Generator[None, None, T]


class Pace:
    """Without a budget, everything is admitted at once."""

    def __init__(self, budget: Budget | None) -> None:
        self.budget = budget
        self.request: int | None = None
        """The request that the current job's joules are booked to."""
        self.progressed: Callable[[], object] = lambda: None
        """Called after each portion of work, and after each item."""

    def portions(
        self,
        work: Work,
        total: int,
        do: Callable[[slice], object],
        *,
        most: int,
        spare: bool = False,
    ) -> Paced[None]:
        """Call `do` on consecutive slices of `total` units, each of at most `most`."""
        done = 0
        while done < total:
            units = min(most, total - done)
            if self.budget is None:
                do(slice(done, done + units))
            elif units := self.budget.admit(work, units, self.request, spare):
                with self.budget.doing(work, units, self.request):
                    do(slice(done, done + units))
            else:
                yield
            done += units
            self.progressed()

    def each(self, work: Work, items: Sequence[T], do: Callable[[T], R]) -> Paced[list[R]]:
        """`do` for each item, which is one unit."""
        results: list[R] = []

        def do_all(part: slice) -> None:
            for item in items[part]:
                results.append(do(item))
                self.progressed()

        yield from self.portions(work, len(items), do_all, most=len(items))
        return results


def until_rest(work: Paced[object]) -> bool:
    """Do as much as is admitted now, and drop the remainder. Whether that was all of it."""
    for _ in work:
        work.close()
        return False
    return True
