"""`quarantine` and `release`."""

import pytest
from support import Lab, trained

from coordinator.protocol.errors import MuteError


def in_use(lab, node):
    lab.fleet.sync()
    return {entry.id for entry in lab.agents[node].node.training_set()}


def test_a_quarantine_is_undone_by_its_release_and_reaches_a_node_that_was_away(lab):
    before = in_use(lab, "node-3")
    lab.unplug("node-3")
    answer = lab.quarantine("task", "red")
    assert (answer["absent"], answer["selected"]["node-1"] > 0) == (["node-3"], True)
    lab = Lab(lab.folder)
    assert {entry.task for entry in lab.agents["node-3"].node.training_set()} == {"blue"}
    assert (lab.store("node-3").counts()["quarantined"] > 0, lab.store("node-3").owed()) == (
        True,
        0,
    )
    lab.quarantine("task", "red", release=True)
    assert in_use(lab, "node-3") == before


def test_an_unknown_target_or_request_changes_nothing(lab):
    with pytest.raises(MuteError, match="Did you mean 'red'"):
        lab.quarantine("task", "rad")
    with pytest.raises(MuteError, match="Unknown request"):
        lab.quarantine("task", "red", release=True, request=1)
    assert lab.ledger.epoch == 0


@pytest.mark.slow
def test_a_release_undoes_no_deletion_unless_it_names_one_and_then_the_receipt_says_so(lab):
    lab = lab.reconfigured(release=False)
    echo = {entry.id for entry in trained(lab, "node-2", "collected")}
    lab.quarantine("client", "node-2")
    assert in_use(lab, "node-2") == set()
    lab.delete("client", "node-1")
    lab.settle()
    lab.quarantine("client", "node-2", release=True)
    assert in_use(lab, "node-2") and not in_use(lab, "node-2") & echo
    lab.quarantine("client", "node-2", release=True, request=1)
    assert in_use(lab, "node-2") >= echo
    receipt = lab.receipt()
    assert receipt["nodes"]["node-2"]["released"] == len(echo)
    assert "experiment released quarantined data without evidence." in receipt["notes"]
