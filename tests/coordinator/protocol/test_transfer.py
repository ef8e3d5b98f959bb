import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coordinator.protocol.transfer import CHUNK_BYTES, WINDOW, Receiver, Sender, unpack


def deliver(receiver, payload):
    return receiver.accept(*unpack(payload))


@given(st.integers(0, 10**6), st.integers(0, 7 * CHUNK_BYTES), st.floats(0, 0.4))
def test_a_message_arrives_whole_and_once_through_loss_repeats_and_reordering(seed, size, loss):
    rng = random.Random(seed)
    data, arrived, receiver = rng.randbytes(size), [], Receiver()
    sender, out, back = Sender("id", "call", data), [], []

    def pipe(waiting):
        rng.shuffle(waiting)
        passing, waiting[:] = waiting[:3], waiting[3:]
        return [each for each in passing for _ in range(rng.randint(1, 2)) if rng.random() > loss]

    for now in range(2000):
        out += sender.due(now)
        for payload in pipe(out):
            arrived.append(deliver(receiver, payload))
            back.append(receiver.have)
        for have in pipe(back):
            sender.on_ack(have, now)
    assert sender.delivered
    assert [each for each in arrived if each is not None] == [data]


def test_after_a_cut_only_the_missing_chunks_are_sent():
    sender, receiver = Sender("id", "call", bytes(6 * CHUNK_BYTES)), Receiver()
    first = sender.due(0)
    assert len(first) == WINDOW
    assert sender.due(0.5) == []
    for payload in first[:3]:
        deliver(receiver, payload)
    [probe] = sender.due(60)
    deliver(receiver, probe)
    sender.on_ack(receiver.have, 60)
    assert [unpack(payload)[0].index for payload in sender.due(60)] == [3, 4, 5]


def test_a_damaged_chunk_is_refused():
    [payload] = Sender("id", "call", b"adapter").due(0)
    with pytest.raises(ValueError, match="checksum"):
        unpack(payload[:-1] + b"X")
