"""A job for more nodes than fit in memory at once, through a real Mosquitto."""

from concurrent.futures import wait
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from support import wait_until

from coordinator.fleet.rounds import check_update, merge_updates
from coordinator.protocol.wire import endpoint, spool
from coordinator.protocol.wire.codec import Failure, decode, encode
from coordinator.protocol.wire.endpoint import TURNS, Endpoint
from coordinator.protocol.wire.link import MqttLink
from coordinator.protocol.wire.messages import Counts, Tally, Update, Weights
from coordinator.protocol.wire.topics import COORDINATOR, Peer, Topics
from coordinator.protocol.wire.transfer import CHUNK_BYTES, Parcel, Receiver, Sender, unpack

pytestmark = pytest.mark.system

PATIENCE = 90
NAMES = [f"node-{number}" for number in range(TURNS + 4)]
PING = Tally(hits=1, rollouts=2)


def update(seed):
    rng = np.random.default_rng(seed)
    adapter = {"b": rng.random((300, 500), np.float32), "a": rng.random((7, 3)).astype(np.float16)}
    return Update(version=1, adapter=adapter, counts=Counts(demonstrations=seed + 1))


JOB = Weights(adapter=update(99).adapter)


def spooled_bytes(folder):
    sizes = []
    for file in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if file.readlink().parent == folder:
                sizes.append(file.stat().st_size)
    return sum(sizes)


def same(one, other):
    return one.keys() == other.keys() and all(
        one[name].dtype == other[name].dtype and np.array_equal(one[name], other[name])
        for name in one
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Two of this file's updates stay in memory."""
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 2 << 20)
    (tmp_path / "spool").mkdir()
    return tmp_path / "spool"


@pytest.fixture
def join(start_broker, folder):
    address = start_broker("mosquitto").address
    with ExitStack() as stack:

        def join(name=None):
            def answer(_, call, respond):
                respond(call if call == PING else update(NAMES.index(name)))

            link, topics = (
                MqttLink(address),
                Topics("lab", Peer("node", name) if name else COORDINATOR),
            )
            joined = stack.enter_context(Endpoint(link, topics, answer, spool_dir=folder))
            assert link.connected.wait(PATIENCE)
            return joined

        yield join


def replies(coordinator):
    futures = coordinator.call_nodes(dict.fromkeys(NAMES, JOB))
    return {name: future.result(PATIENCE) for name, future in futures.items()}


def test_updates_wait_on_disk_merge_as_from_memory_and_leave_nothing(join, folder):
    for name in NAMES:
        join(name)
    coordinator, sent = join(), {name: update(seed) for seed, name in enumerate(NAMES)}
    got = replies(coordinator)
    assert 600_000 < spooled_bytes(folder) / (len(NAMES) - 2) < 3 * CHUNK_BYTES
    assert not list(folder.iterdir())
    for name in NAMES:
        check_update(1, JOB.adapter, got[name])
        assert same(got[name].adapter, sent[name].adapter)
    assert same(merge_updates(JOB.adapter, got, []), merge_updates(JOB.adapter, sent, []))
    del got
    coordinator.call(Peer("node", NAMES[0]), PING).result(PATIENCE)
    assert spooled_bytes(folder) == 0


def test_a_reply_that_cannot_be_stored_fails_with_the_reason_and_the_next_job_works(
    join, monkeypatch
):
    for name in NAMES:
        join(name)
    coordinator = join()
    with monkeypatch.context() as patch, Path("/dev/full").open("wb") as full:
        patch.setattr(spool, "TemporaryFile", lambda **_: full)
        failures = [each for each in replies(coordinator).values() if isinstance(each, Failure)]
    assert len(failures) == len(NAMES) - 2
    assert {each.reason for each in failures} == {
        "The coordinator could not store its reply: No space left on device."
    }
    assert all(isinstance(each, Update) for each in replies(coordinator).values())


def test_a_reply_that_begins_again_takes_no_more_disk(folder, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    slot = spool.Slot(spool.Spool(folder))
    receiver = Receiver(slot.room)
    for seed in range(5):
        *first, last = Sender("call", "reply", Parcel(encode(update(seed)))).due(0)
        assert not any(receiver.accept(*unpack(payload)) for payload in first)
    reply = slot.set_aside(decode(*receiver.accept(*unpack(last))))
    assert same(reply.adapter, update(4).adapter)
    assert 600_000 < spooled_bytes(folder) < 700_000


def test_a_reply_that_outgrows_what_it_announced_spoils_no_other(folder, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    shared = spool.Spool(folder)
    first, second = (spool.Slot(shared).room(CHUNK_BYTES) for _ in range(2))
    second[0] = memoryview(b"the second's")
    with pytest.raises(OSError, match="too long"):
        first[1] = memoryview(b"the first's")
    assert second[0] == b"the second's"


def test_absent_nodes_do_not_keep_a_job_from_the_last_in_line(join):
    join(NAMES[-1])
    futures = join().call_nodes(dict.fromkeys(NAMES, JOB))
    assert same(futures[NAMES[-1]].result(PATIENCE).adapter, update(len(NAMES) - 1).adapter)


def test_a_long_job_waits_its_turn_and_a_short_one_does_not(join, monkeypatch):
    monkeypatch.setattr(endpoint, "TURN_S", 10 * PATIENCE)
    last = Peer("node", NAMES[-1])
    join(last.name)
    coordinator = join()
    futures = coordinator.call_nodes(dict.fromkeys(NAMES, JOB))
    assert coordinator.call(last, PING).result(PATIENCE) == PING
    assert not wait([futures[last.name]], 0.5).done
    for name in NAMES[1:-1]:
        join(name)
    assert isinstance(futures[last.name].result(PATIENCE), Update)


def test_answered_calls_cost_nothing_and_are_forgotten_once_their_caller_is_silent(
    join, monkeypatch
):
    node, coordinator, visited = join(NAMES[0]), join(), []
    for _ in range(20):
        assert coordinator.call(Peer("node", NAMES[0]), PING).result(PATIENCE) == PING
    wait_until(lambda: not node._replying)
    monkeypatch.setattr(node, "_send_due", visited.append)
    node._sweep()
    assert (len(node._incoming), visited) == (20, [])
    monkeypatch.setattr(endpoint, "FORGET_AFTER_S", 0)
    wait_until(lambda: not node._incoming)
