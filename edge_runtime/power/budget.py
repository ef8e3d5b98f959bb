"""A node's power budget: the governor, wired to a source, a clock and a file."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from coordinator.protocol.config.power import Power
from coordinator.protocol.wire.power_status import PowerStatus, Prices
from edge_runtime.power.costs import Work
from edge_runtime.power.governor import Governor
from edge_runtime.power.meter import Clock, Meter
from edge_runtime.power.readings import NoReading, Reading
from edge_runtime.power.sources import open_source, sampling
from edge_runtime.power.state import load_state, save_state

log = logging.getLogger(__name__)

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Budget:
    """Thread-safe. Telemetry runs between entering and leaving it, and no work is admitted else."""

    def __init__(self, config: Power, board: str | None, folder: Path, config_folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._config = config
        self._source = open_source(config, board, folder, config_folder, self._working)
        # Simulated joules and costs must never pass for measured ones, or the reverse.
        path = folder / (f"power-{config.source}.json" if config.simulated else "power.json")
        self._meter = Meter(
            config,
            Clock(_BOOT_ID.read_text().strip() if _BOOT_ID.exists() else "", time.monotonic),
            load_state(path),
            partial(save_state, path),
            self._source.assumed_w,
            self._source.idle_w,
        )
        self._governor = Governor(config, self._meter)
        self._lock, self._turn = threading.Lock(), threading.RLock()
        self._running = ExitStack()

    def __enter__(self) -> "Budget":
        self._running.enter_context(sampling(self._source, self._config.sample_period, self._take))
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        with self._lock:
            self._governor.observe(NoReading("sampling has stopped"))
            self._meter.save()

    def admit(
        self, work: Work, wanted: int, request: int | None = None, spare: bool = False
    ) -> int:
        """How many of `wanted` units may start now. With 0, `status` says why.

        Raises `RequestSpent` for ordinary work of a request that has reached its limit.
        """
        with self._lock:
            return self._governor.admit(work, wanted, request, spare)

    @contextmanager
    def doing(self, work: Work, units: int, request: int | None = None) -> Iterator[None]:
        """Book admitted work, and learn its cost. Threads take turns, and it does not nest."""
        with self._turn:
            with self._lock:
                self._meter.begin(work, units, request)
            finished = False
            try:
                yield
                finished = True
            finally:
                with self._lock:
                    self._meter.end(finished)

    def joules(self, request: int) -> float:
        """All that the board drew while it worked on `request`."""
        with self._lock:
            self._meter.advance()
            return self._meter.request_j.get(request, 0.0)

    def status(self) -> PowerStatus:
        with self._lock:
            return self._governor.status()

    def prices(self, rollouts: int) -> Prices | None:
        with self._lock:
            return self._governor.prices(rollouts)

    def _working(self) -> bool:
        return self._meter.working

    def _take(self, result: Reading | NoReading) -> None:
        with self._lock:
            try:
                self._governor.observe(result)
            except OSError as error:
                # Work cannot go on unrecorded: `doing` saves first, and raises the same error.
                log.warning("Cannot save the power budget: %s.", error)
