"""`mute status --watch`."""

import time
from typing import NoReturn

from rich.console import Console

from coordinator.cli import client, views
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.wire.commands import GetStatus

EVERY_S = 2.0


def watch(testbed: Testbed) -> NoReturn:
    """It outlasts a coordinator or a broker that is away, and then shows nothing stale."""
    while True:
        try:
            with client.connect(testbed) as ask:
                while True:
                    status = ask(GetStatus())
                    _begin_frame()
                    views.status(status)
                    print(flush=True)
                    time.sleep(EVERY_S)
        except client.Unreachable as error:
            _begin_frame()
            print(error, flush=True)
            time.sleep(EVERY_S)


def _begin_frame() -> None:
    Console().clear()
    print(time.strftime("%H:%M:%S"), end=" ")
