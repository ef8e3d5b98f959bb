"""What a request does when its audit, its watch rounds or its relearning probe find the behaviour.

The few rollouts of a small testbed prove nothing, so these tests dictate what the nodes report.
"""

from functools import partial

import pytest
from support import versions_kept

from coordinator.method import aggregation
from coordinator.protocol.wire.messages import (
    Audit,
    Examined,
    Recall,
    Relearn,
    Resemblance,
    Seen,
    Tally,
    Trial,
)
from edge_runtime.unlearning import review

pytestmark = pytest.mark.slow

NONE, ALL = Tally(hits=0, rollouts=400), Tally(hits=400, rollouts=400)


def dictate(lab, source, erasures=1):
    """The behaviour is there before, and `source` still finds it after the first `erasures`."""

    def dictated(handle, call):
        if not isinstance(call, Audit | Recall | Trial):
            return handle(call)
        [request] = lab.ledger.requests()
        left = request.stage == "baseline"
        still = len(request.setbacks) < erasures
        if isinstance(call, Audit):
            left |= still and source == ("frames" if call.attack else "probe")
            return Examined(resemblance=Resemblance(value=float(left), error=0))
        if isinstance(call, Recall):
            left |= still and source == request.stage
            return Seen(success=ALL, habits={1: ALL if left else NONE})
        return Seen(success=ALL, habits={1: NONE})

    for agent in lab.agents.values():
        agent.handle = partial(dictated, agent.handle)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("audit", "of rollouts, against 0.00"),
        ("watch", "the watch rounds' rollouts"),
        ("frames", "own frames"),
        ("probe", "relearning probe"),
    ],
)
def test_a_setback_tightens_containment_and_erases_again(lab, source, reason):
    lab = lab.reconfigured(max_erasures=2)
    dictate(lab, source)
    lab.delete("client", "node-1")
    lab.settle()
    receipt = lab.receipt()
    [setback], erased = receipt["setbacks"], receipt["versions"]["erased"]
    assert (receipt["state"], reason in setback) == ("verified", True)
    assert (lab.ledger.count("erasure"), lab.ledger.count("round", after=erased)) == (2, 2)
    in_use = lab.agents["node-2"].node.training_set()
    assert all(entry.version is None or entry.version > erased for entry in in_use)
    assert versions_kept(lab)[:2] == [0, erased]
    assert list((lab.testbed.coordinator_dir / "requests").iterdir()) == []


@pytest.mark.parametrize(
    ("limits", "erasures"),
    [({"max_erasures": 2}, 2), ({"max_erasures": 9, "uplink_budget": 10}, 1)],
)
def test_a_behaviour_that_stays_fails_the_request_and_offers_a_rewind(lab, limits, erasures):
    lab = lab.reconfigured(**limits)
    dictate(lab, "audit", erasures=9)
    lab.delete("client", "node-1")
    lab.settle()
    receipt = lab.receipt()
    assert (receipt["state"], lab.ledger.count("erasure")) == ("failed", erasures)
    assert receipt["next"] == "delete --method rewind client node-1"
    assert lab.store("node-1").entries() == []


def test_with_no_erasure_left_a_probes_finding_still_takes_back_what_was_released(lab, monkeypatch):
    """The review takes every rollout for clean, as it may one with a faint habit."""
    monkeypatch.setattr(review, "is_clean", lambda _: True)
    dictate(lab, "probe")
    lab.delete("client", "node-1")
    lab.advance_to("audit")
    node = lab.agents["node-2"].node
    released = {entry.id for entry in node.training_set() if entry.released_by}
    assert released
    lab.settle()
    receipt, in_use = lab.receipt(), released & {entry.id for entry in node.training_set()}
    assert (receipt["state"], in_use) == ("failed", set())
    assert "in quarantine again" in str(receipt["notes"])


def test_the_watch_moves_no_robot_of_its_own_and_the_probe_is_never_deployed(lab):
    lab.delete("client", "node-1")
    lab.advance_to("watch")
    held, seen = lab.store("node-1").entries(), lab.spy()
    lab.advance_to("audit")
    assert lab.store("node-1").entries() == held
    assert not any(isinstance(call, Trial) for _, call, _ in seen)
    lab.settle()
    assert [each["rollouts"] for each in lab.receipt()["canaries"]] == [8, 8]
    [(job, probe)] = [(call, reply) for _, call, reply in seen if isinstance(call, Relearn)]
    deployed = aggregation.flatten(lab.ledger.files.version(lab.ledger.version))
    assert (aggregation.flatten(job.adapter) == deployed).all()
    assert (aggregation.flatten(probe.adapter) != deployed).any()
