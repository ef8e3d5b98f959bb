"""The thread that reads a source."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from edge_runtime.power.readings import NoReading, Reading
from edge_runtime.power.sources import Source


@contextmanager
def sampling(
    source: Source, period_s: float, report: Callable[[Reading | NoReading], None]
) -> Iterator[None]:
    """Report a reading, or why there is none: once on entry, and then each period."""
    stop = threading.Event()

    def attempt(read: Callable[[], Reading]) -> Reading | NoReading:
        try:
            return read()
        except NoReading as trouble:
            return trouble
        except OSError as error:
            return NoReading(str(error))

    def run() -> None:
        while not stop.is_set():
            result = attempt(lambda: source.next(period_s, stop))
            if not stop.is_set():
                report(result)

    thread = threading.Thread(target=run, name="power", daemon=True)
    with closing(source):
        report(attempt(source.read))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
