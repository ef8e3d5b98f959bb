"""A whole testbed on one machine, as separate processes."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coordinator.cli.connection import Unreachable, connect
from coordinator.cli.progress import progress_bars
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.children import Children
from coordinator.protocol.host.storage import in_use
from coordinator.protocol.wire.codec import Message
from coordinator.service.client import Client

START_S = 30.0
_POLL_S = 0.25


@contextmanager
def launch(config: Path) -> Iterator[Client]:
    """Run the coordinator and every node that has no `host`, and wait until all are online.

    Asking anything raises once one of the processes has stopped.
    """
    testbed = load_testbed(config)
    if in_use(testbed.coordinator_dir):
        raise MuteError(f"A coordinator is already running on {testbed.coordinator_dir}.")
    local = [node.name for node in testbed.nodes if node.host is None]
    threads = max(1, (os.cpu_count() or 1) // max(1, len(local)))
    where = "--config", config.absolute()
    with Children(testbed.state_dir / "logs") as children:
        children.start("coordinator", "coordinator", "serve", *where)
        give_up = time.monotonic() + START_S
        while not _answers(config, children, last_try=time.monotonic() > give_up):
            time.sleep(_POLL_S)
        for name in local:
            arguments = "run", *where, "--node", name, "--threads", threads
            children.start(f"agent-{name}", "edge_runtime", *arguments)
        with connect(testbed) as client:

            def checked(command: Message) -> object:
                children.check()
                return client.ask(command)

            _await_nodes(Client(checked), local)
            yield Client(checked)


def _answers(config: Path, children: Children, last_try: bool) -> bool:
    children.check()
    try:
        with connect(load_testbed(config)) as client:
            client.status()
    except Unreachable:
        if last_try:
            raise
        return False
    return True


def _await_nodes(client: Client, names: list[str]) -> None:
    with progress_bars() as bars:
        bar = bars.add_task("Starting nodes", total=len(names), note="")
        while not bars.finished:
            online = [node for node in client.status().nodes if node.online]
            bars.update(bar, completed=sum(node.name in names for node in online))
            time.sleep(_POLL_S)
