"""Nodes that are away: the quorum, and retiring one that will never return."""

import pytest
from support import SMALL, Lab, ran_its_course, trained, write_config

from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire import commands


def retire(lab, node, undo=False):
    return lab.command(commands.Retire(node=node, undo=undo))


def test_rounds_wait_for_a_quorum_of_the_nodes_that_remain(lab):
    write_config(lab.folder, training=SMALL["training"] | {"quorum": 3})
    lab = Lab(lab.folder, away=["node-3"])
    lab.run(1)
    assert lab.ledger.round == 4
    retire(lab, "node-3")
    lab.settle()
    assert lab.ledger.round == 5


@pytest.mark.slow
def test_a_request_stops_waiting_for_a_retired_witness_and_says_so(lab):
    with pytest.raises(MuteError, match="is online"):
        retire(lab, "node-3")
    lab.unplug("node-3")
    lab.delete("trajectory", trained(lab, "node-1")[0].id)
    lab.settle()
    assert lab.receipt()["stage"] == "purge"
    retire(lab, "node-3")
    lab.settle()
    receipt = lab.receipt()
    assert ran_its_course(receipt)
    assert receipt["retired"] == {"node-3": "experiment"}
    assert not receipt["nodes"]["node-3"]["confirmed"]
    assert "experiment retired node-3, which has not confirmed." in receipt["notes"]


@pytest.mark.parametrize("stage", ["seal", "erase"])
@pytest.mark.slow
def test_a_retired_holder_fails_the_request_at_once_and_purges_if_it_returns(lab, stage):
    doomed = trained(lab, "node-1")[0].id
    lab.delete("trajectory", doomed)
    lab.advance_to(stage)
    lab.unplug("node-1")
    retire(lab, "node-1")
    lab.settle()
    receipt = lab.receipt()
    assert (receipt["state"], lab.time) == ("failed", 0)
    assert "its disk may still hold the data" in receipt["reasons"][-1]
    assert receipt["versions"]["shaped_from"] == 1
    assert "rewind" in receipt["next"]
    lab.plug_in("node-1")
    lab.settle()
    assert doomed not in [entry.id for entry in lab.store("node-1").entries()]
    assert "node-1" not in lab.fleet.workers()
    retire(lab, "node-1", undo=True)
    assert "node-1" in lab.fleet.workers()


def test_a_client_that_was_retired_cannot_be_verified_deleted(lab):
    lab.unplug("node-2")
    retire(lab, "node-2")
    lab.delete("client", "node-2")
    lab.settle()
    assert lab.receipt()["state"] == "failed"
    assert "out of reach" in lab.receipt()["reasons"][0]
