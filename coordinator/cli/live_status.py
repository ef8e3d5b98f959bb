"""`mute status --watch`."""

import time
from pathlib import Path
from typing import NoReturn

from rich.console import Console

from coordinator.cli import views
from coordinator.cli.connection import Unreachable, connect
from coordinator.protocol.config.loading import load_testbed

EVERY_S = 2.0


def watch(config: Path) -> NoReturn:
    """It outlasts a coordinator or a broker that is away, and then shows nothing stale."""
    testbed = load_testbed(config)
    while True:
        try:
            with connect(testbed) as client:
                while True:
                    status = client.status()
                    _begin_frame()
                    views.status(status)
                    print(flush=True)
                    time.sleep(EVERY_S)
        except Unreachable as error:
            _begin_frame()
            print(error, flush=True)
            time.sleep(EVERY_S)


def _begin_frame() -> None:
    Console().clear()
    print(time.strftime("%H:%M:%S"), end=" ")
