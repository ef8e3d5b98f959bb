"""An agent as a process on the broker."""

import logging
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from coordinator.protocol.host.watchdog import Pulse, supervised
from coordinator.protocol.wire.codec import Failure, Message
from coordinator.protocol.wire.credentials import client_context
from coordinator.protocol.wire.endpoint import Endpoint, Respond, answer
from coordinator.protocol.wire.link import MqttLink, broker_address
from coordinator.protocol.wire.messages import Survey
from coordinator.protocol.wire.topics import Peer, Topics
from edge_runtime.agent.handlers import Agent

log = logging.getLogger(__name__)

HEARTBEATS_A_SILENCE = 10
"""The coordinator gives a node up after `timeouts.silence`: this many lost heartbeats."""


def serve(agent: Agent) -> None:
    """Until interrupted. Jobs run one at a time on this thread, which owns the world."""
    testbed, name = agent.node.testbed, agent.node.name
    jobs: queue.SimpleQueue[tuple[Message, Respond]] = queue.SimpleQueue()
    surveys = ThreadPoolExecutor(1)
    stopped, heart = threading.Event(), Pulse(testbed.timeouts.silence + testbed.timeouts.stall)

    def carry_out(call: Message, respond: Respond) -> None:
        reply = answer(agent.handle, call)
        if isinstance(reply, Failure):
            log.warning("%s: %s", type(call).__name__, reply.reason)
        else:
            log.info("%s done.", type(call).__name__)
        endpoint.beat(agent.heartbeat())
        respond(reply)

    def on_call(_: Peer, call: Message, respond: Respond) -> None:
        if isinstance(call, Survey):
            surveys.submit(carry_out, call, respond)
        else:
            jobs.put((call, respond))

    def beat() -> None:
        while not stopped.wait(testbed.timeouts.silence / HEARTBEATS_A_SILENCE):
            endpoint.beat(agent.heartbeat())
            heart.beat()

    log.info("%s is ready: %s.", name, agent.node.policy.fingerprint)
    while (address := broker_address(testbed)) is None:
        time.sleep(0.5)
    topics = Topics(testbed.name, Peer("node", name))
    link = MqttLink(address, client_context(testbed, topics.me))
    endpoint = Endpoint(link, topics, on_call)
    with surveys, endpoint, supervised(agent.pulse, heart, endpoint.pulse):
        threading.Thread(target=beat, name="heartbeat", daemon=True).start()
        try:
            while True:
                agent.pulse.beat()
                with suppress(queue.Empty):
                    carry_out(*jobs.get(timeout=testbed.timeouts.stall / 2))
        finally:
            stopped.set()
