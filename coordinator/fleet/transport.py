"""How the coordinator reaches its nodes."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Protocol

from coordinator.protocol.wire.codec import Failure, Message
from coordinator.protocol.wire.messages import Heartbeat


class Transport(Protocol):
    """All that differs between a live testbed and an experiment."""

    def online(self) -> Mapping[str, Heartbeat]: ...

    def silences(self) -> Mapping[str, float]:
        """Seconds since each node was last heard, if it has been since the coordinator started."""

    def ask(self, calls: Mapping[str, Message], timeout_s: float) -> dict[str, Message]:
        """Each node's reply, or a `Failure` that says why there is none."""


class BrokerTransport:
    """A node is online while its heartbeats arrive. The broker's own keepalive is not trusted."""

    def __init__(
        self,
        call: Callable[[Mapping[str, Message]], dict[str, "Future[Message]"]],
        silence_s: float,
        waiting: Callable[[], object] = lambda: None,
    ) -> None:
        """`waiting` is called twice a second by a thread that waits for nodes."""
        self._call, self._silence_s, self._waiting = call, silence_s, waiting
        self._heard: dict[str, tuple[float, Heartbeat]] = {}

    def hear(self, node: str, heartbeat: Heartbeat) -> None:
        self._heard[node] = time.monotonic(), heartbeat

    def close(self) -> None:
        """Forget every node, which ends any wait for one."""
        self._heard.clear()

    def online(self) -> dict[str, Heartbeat]:
        since = time.monotonic() - self._silence_s
        return {node: beat for node, (at, beat) in self._heard.copy().items() if at > since}

    def silences(self) -> dict[str, float]:
        return {node: time.monotonic() - at for node, (at, _) in self._heard.copy().items()}

    def ask(self, calls: Mapping[str, Message], timeout_s: float) -> dict[str, Message]:
        futures = self._call(calls)
        give_up = time.monotonic() + timeout_s
        while time.monotonic() < give_up:
            self._waiting()
            online = self.online()
            awaited = [each for node, each in futures.items() if node in online and not each.done()]
            if not awaited:
                break
            wait(awaited, timeout=0.5)
        online = self.online()
        return {
            node: Failure(
                reason=f"No reply in {timeout_s:g} s." if node in online else "Went silent."
            )
            if future.cancel()
            else future.result()
            for node, future in futures.items()
        }
