"""What a request does when its audit, its canaries or its relearning probe find the behaviour.

The few rollouts of a small testbed prove nothing, so these tests dictate the holder's tallies.
"""

import pytest
from support import versions_kept

from coordinator import aggregation
from coordinator.protocol.messages import Audit, Canaries, Findings, Relearn, Tally

NONE, ALL = Tally(hits=0, rollouts=400), Tally(hits=400, rollouts=400)


def dictate(lab, audits, canaries=(), probes=()):
    """After the baseline, which finds the behaviour above a floor of 0. Then, no more of it."""
    agent, audits = lab.agents["node-1"], iter([ALL, NONE, *audits])
    handle, canaries, probes = agent.handle, iter(canaries), iter(probes)

    def dictated(call):
        if isinstance(call, Audit):
            return Findings(fsr=next(audits, NONE), attack=None)
        if isinstance(call, Canaries):
            return next(canaries if call.version else probes, NONE)
        return handle(call)

    agent.handle = dictated


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        ({"audits": [ALL]}, "came back"),
        ({"audits": [], "canaries": [ALL]}, "Canaries"),
        ({"audits": [], "probes": [ALL]}, "relearning probe"),
    ],
)
def test_a_setback_tightens_containment_and_erases_again(lab, found, reason):
    lab = lab.reconfigured(max_erasures=2)
    dictate(lab, **found)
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
    ("limits", "erasures"), [({"max_erasures": 2}, 2), ({"max_erasures": 9, "uplink_budget": 9}, 1)]
)
def test_a_behaviour_that_stays_fails_the_request_and_offers_a_rewind(lab, limits, erasures):
    lab = lab.reconfigured(**limits)
    dictate(lab, [ALL] * 9)
    lab.delete("client", "node-1")
    lab.settle()
    receipt = lab.receipt()
    assert (receipt["state"], lab.ledger.count("erasure")) == ("failed", erasures)
    assert receipt["next"] == "delete --method rewind client node-1"
    assert lab.store("node-1").entries() == []


def test_canaries_and_the_probe_leave_nothing_behind(lab):
    lab.delete("client", "node-1")
    lab.advance_to("watch")
    held, seen = lab.store("node-1").entries(), lab.spy()
    lab.advance_to("audit")
    assert lab.store("node-1").entries() == held
    lab.settle()
    assert [each["rollouts"] for each in lab.receipt()["canaries"]] == [1]
    [(job, probe)] = [(call, reply) for _, call, reply in seen if isinstance(call, Relearn)]
    deployed = aggregation.flatten(lab.ledger.files.version(lab.ledger.version))
    assert (aggregation.flatten(job.adapter) == deployed).all()
    assert (aggregation.flatten(probe.adapter) != deployed).any()
