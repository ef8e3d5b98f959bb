"""One protocol suite, against the embedded broker and a real Mosquitto."""

import queue
import random
from concurrent.futures import wait
from contextlib import ExitStack

import numpy as np
import pytest

from coordinator.protocol.wire.codec import Failure
from coordinator.protocol.wire.endpoint import Endpoint
from coordinator.protocol.wire.link import MqttLink
from coordinator.protocol.wire.messages import Tally, Weights
from coordinator.protocol.wire.topics import COORDINATOR, Peer, Topics
from coordinator.protocol.wire.transfer import Parcel, Sender

pytestmark = pytest.mark.system

NODE = Peer("node", "node-1")
PING = Tally(hits=1, rollouts=2)
PATIENCE = 90


class LossyLink(MqttLink):
    def __init__(self, address):
        super().__init__(address)
        self._rng = random.Random(0)

    def publish(self, topic, payload):
        for _ in range(self._rng.choice([0, 1, 1, 1, 1, 2, 2])):
            super().publish(topic, payload)


def echo(peer, message, respond):
    respond(message)


def adapter(megabytes):
    return Weights(adapter={"w": np.random.default_rng(0).random(megabytes << 18, np.float32)})


@pytest.fixture(params=["embedded", "mosquitto"])
def broker(request, start_broker):
    return start_broker(request.param)


@pytest.fixture
def join(broker):
    with ExitStack() as stack:

        def join(me, on_call=echo, link=MqttLink, testbed="lab", **handlers):
            link = link(broker.address)
            endpoint = stack.enter_context(Endpoint(link, Topics(testbed, me), on_call, **handlers))
            assert link.connected.wait(PATIENCE)
            endpoint.link = link
            return endpoint

        yield join


def test_a_5_mb_adapter_goes_out_and_back_and_its_bytes_are_counted(join):
    join(NODE)
    coordinator, sent = join(COORDINATOR), adapter(5)
    reply = coordinator.call(NODE, sent).result(PATIENCE)
    assert (reply.adapter["w"] == sent.adapter["w"]).all()
    assert coordinator.received_bytes[NODE] > 5 << 20


def test_each_call_runs_once_although_messages_are_lost_and_repeated(join):
    calls = []
    join(NODE, lambda _, message, respond: (calls.append(message), respond(message)), LossyLink)
    coordinator = join(COORDINATOR, link=LossyLink)
    sent = [Tally(hits=index, rollouts=9) for index in range(6)]
    futures = [coordinator.call(NODE, message) for message in [*sent, adapter(1)]]
    assert [future.result(PATIENCE) for future in futures][:-1] == sent
    assert len(calls) == len(futures)


def test_a_call_reaches_a_node_that_joins_later(join):
    future = join(COORDINATOR).call(NODE, PING)
    assert not wait([future], 0.3).done
    join(NODE)
    assert future.result(PATIENCE) == PING


def test_a_call_is_delivered_again_to_a_node_that_restarted_before_replying(join):
    got = queue.SimpleQueue()
    first = join(NODE, lambda *call: got.put(call))
    future = join(COORDINATOR).call(NODE, PING)
    got.get(timeout=PATIENCE)
    first.link.close()
    join(NODE)
    assert future.result(PATIENCE) == PING


def test_a_call_survives_a_killed_broker(join, broker):
    got = queue.SimpleQueue()
    join(NODE, lambda *call: got.put(call))
    future = join(COORDINATOR).call(NODE, PING)
    _, message, respond = got.get(timeout=PATIENCE)
    broker.stop()
    respond(message)
    broker.start()
    assert future.result(PATIENCE) == PING
    assert got.empty()


def test_the_broker_keeps_nothing_for_a_late_subscriber(join, broker):
    join(NODE)
    coordinator = join(COORDINATOR)
    coordinator.call(NODE, PING).result(PATIENCE)
    heard, late = queue.SimpleQueue(), MqttLink(broker.address)
    late.open(["mute/lab/coordinator/#", "marker"], lambda *message: heard.put(message))
    assert late.connected.wait(PATIENCE)
    late.publish("marker", b"")
    while (message := heard.get(timeout=PATIENCE))[0] != "marker":
        assert b'"kind":"chunk"' not in message[1]
    late.close()


def test_identity_comes_from_the_topic_and_testbeds_do_not_mix(join):
    beats = queue.SimpleQueue()
    name_the_caller = lambda peer, _, respond: respond(Failure(reason=" ".join(peer)))  # noqa: E731
    join(COORDINATOR, name_the_caller, on_heartbeat=lambda *beat: beats.put(beat))
    join(Peer("node", "stranger"), testbed="other").beat(PING)
    operator = join(Peer("operator", "night-shift"))
    assert operator.call(COORDINATOR, PING).result(PATIENCE).reason == "operator night-shift"
    join(NODE).beat(PING)
    assert beats.get(timeout=PATIENCE) == (NODE, PING)


def test_malformed_messages_do_not_stop_an_endpoint(join):
    join(COORDINATOR)
    node = join(NODE)
    foreign = [b"", b"\xff\xfe", b"[]\n", b'{"v":1}\n', b'{"v":2,"kind":"Nope","body":{}}\n']
    foreign.append(b"[" * 5000)
    framed = [Sender(str(n), "call", Parcel(data)).due(0)[0] for n, data in enumerate(foreign)]
    for payload in foreign + framed:
        node.link.publish("mute/lab/node/node-1/up", payload)
        node.link.publish("mute/lab/node/node-1/heartbeat", payload)
    assert node.call(COORDINATOR, PING).result(PATIENCE) == PING
