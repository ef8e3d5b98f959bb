"""The four sources of telemetry, behind one interface, and the thread that reads one."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import accumulate
from pathlib import Path

from coordinator.protocol.config.power import Power, check_source
from coordinator.protocol.errors import MuteError, unknown
from edge_runtime.power import sysfs
from edge_runtime.power.jtop_process import JtopProcess
from edge_runtime.power.readings import BOARDS, NoReading, Reading
from edge_runtime.power.tegrastats import read_log

log = logging.getLogger(__name__)

JTOP_PATIENCE_PERIODS = 1.75
AMBIENT_C = 30.0
DEGREES_A_WATT = 3.0
THERMAL_LAG_S = 30.0


class Source(ABC):
    assumed_w: float
    """What work is taken to draw until it has been sampled."""
    idle_w: float | None = None
    """Idle draw, where it needs no measuring."""

    @abstractmethod
    def read(self) -> Reading:
        """The board now. Raises `NoReading`."""

    def next(self, period_s: float, stop: threading.Event) -> Reading:
        """Wait about a period, or for `stop`, and read."""
        stop.wait(period_s)
        return self.read()

    def close(self) -> None:  # noqa: B027 - most sources hold nothing
        pass


class Sysfs(Source):
    def __init__(self, board: str) -> None:
        self._board = board
        self.assumed_w = BOARDS[board].assumed_w

    def read(self) -> Reading:
        return sysfs.read_sysfs(self._board, sysfs.SYSFS)


class Jtop(Sysfs):
    """jtop sets the pace, so that a sample is fresh when booked. Sysfs fills in for it."""

    def __init__(self, board: str, period_s: float, folder: Path) -> None:
        super().__init__(board)
        self._jtop = JtopProcess(board, period_s, folder)
        self._trouble: str | None = "no sample yet"

    def next(self, period_s: float, stop: threading.Event) -> Reading:
        due = time.monotonic() + period_s
        try:
            reading = self._jtop.read(period_s * (1 if self._trouble else JTOP_PATIENCE_PERIODS))
        except NoReading as trouble:
            if str(trouble) != self._trouble:
                log.warning("Reading sysfs in place of jtop: %s.", trouble)
            self._trouble = str(trouble)
        else:
            if self._trouble:
                log.info("Reading jtop.")
            self._trouble = None
            return reading
        stop.wait(max(0.0, due - time.monotonic()))
        try:
            return self.read()
        except NoReading as trouble:
            raise NoReading(f"sysfs: {trouble}; jtop: {self._trouble}") from None

    def close(self) -> None:
        self._jtop.close()


class Replay(Source):
    """A tegrastats log at the pace it was recorded, over and over. It does not follow the work."""

    def __init__(self, path: Path, period_s: float, clock: Callable[[], float]) -> None:
        recorded = read_log(path, period_s)
        self._readings = [Reading("replay", s.watts, s.celsius) for s in recorded.samples]
        self._ends = list(accumulate(recorded.seconds))
        self._clock, self._start = clock, clock()
        self.assumed_w = max(reading.watts for reading in self._readings)

    def read(self) -> Reading:
        offset = (self._clock() - self._start) % self._ends[-1]
        return self._readings[bisect_right(self._ends, offset)]


class Simulated(Source):
    """A board with two levels of draw, whose temperature follows them with a lag."""

    def __init__(self, config: Power, busy: Callable[[], bool], clock: Callable[[], float]) -> None:
        self.idle_w, self.assumed_w = config.simulated_idle_w, config.simulated_busy_w
        self._config, self._busy, self._clock = config, busy, clock
        self._celsius, self._at = AMBIENT_C + DEGREES_A_WATT * self.idle_w, clock()

    def read(self) -> Reading:
        watts = self._config.simulated_busy_w if self._busy() else self._config.simulated_idle_w
        now, steady = self._clock(), AMBIENT_C + DEGREES_A_WATT * watts
        kept = math.exp((self._at - now) / THERMAL_LAG_S)
        self._celsius, self._at = steady + kept * (self._celsius - steady), now
        return Reading("simulated", watts, self._celsius)


def open_source(
    config: Power, board: str | None, folder: Path, config_folder: Path, busy: Callable[[], bool]
) -> Source:
    """`busy` tells a simulated board whether the node is working."""
    try:
        check_source(config, board)
    except ValueError as error:
        raise MuteError(f"power: {error}.") from None
    if config.log is not None:
        return Replay(config_folder / config.log, config.sample_period, time.monotonic)
    if board is None:
        return Simulated(config, busy, time.monotonic)
    if board not in BOARDS:
        raise unknown("board", board, BOARDS)
    return Jtop(board, config.sample_period, folder) if config.source == "jtop" else Sysfs(board)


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
