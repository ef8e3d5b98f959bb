"""Telling systemd that a service is ready, and that its worker has not hung."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

log = logging.getLogger(__name__)


class Pulse:
    """A worker's signs of life. It has stalled once `limit_s` have passed without one."""

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self.beat()

    def beat(self, within_s: float = 0) -> None:
        """`within_s` announces one longer silence."""
        self._due = time.monotonic() + max(within_s, self._limit_s)

    @property
    def stalled(self) -> bool:
        return time.monotonic() > self._due


@contextmanager
def supervised(*pulses: Pulse) -> Iterator[None]:
    """Report readiness, and then feed the unit's watchdog for as long as no pulse has stalled.

    The thread that feeds it does no work, so it says nothing by being alive itself.
    """
    # Taken out of the environment, so that no child speaks for the service.
    address, period_us = os.environ.pop("NOTIFY_SOCKET", ""), os.environ.pop("WATCHDOG_USEC", 0)
    if not address:
        yield
        return
    stopped = threading.Event()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:

        def tell(state: str) -> None:
            with suppress(OSError):
                line.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)

        tell("READY=1")
        if period_s := int(period_us) / 1e6:
            arguments = pulses, tell, period_s / 4, stopped
            threading.Thread(target=_feed, args=arguments, name="watchdog", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
            tell("STOPPING=1")


def _feed(
    pulses: tuple[Pulse, ...], tell: Callable[[str], None], every_s: float, stop: threading.Event
) -> None:
    while not stop.wait(every_s):
        if any(pulse.stalled for pulse in pulses):
            log.error("No progress within timeouts.stall. systemd will restart this service.")
        else:
            tell("WATCHDOG=1")
