"""Histories in which a receipt could easily say more, or less, than is true."""

import shutil

import pytest
from support import SMALL, Lab, ran_its_course, trained, versions_kept, write_config

from coordinator.protocol.wire import commands
from coordinator.protocol.wire.messages import Train
from edge_runtime.importing.demonstrations import keep, scripted
from edge_runtime.worlds.tabletop import Tabletop


def test_a_request_for_data_that_an_earlier_one_has_sealed_shares_its_fate(lab):
    lab.command(commands.SetPaused(paused=True))
    lab.delete("trajectory", *(entry.id for entry in lab.store("node-1").entries()))
    lab.settle()
    lab.delete("client", "node-1")
    lab.settle()
    assert lab.receipt(2)["state"] == "pending"
    lab.time += 3601
    lab.settle()
    assert lab.receipt(2)["reasons"] == ["Some of the data fell to request 1, which is failed."]


def test_a_client_whose_store_was_wiped_cannot_be_verified(lab):
    shutil.rmtree(lab.testbed.node_dir("node-1"))
    wiped = Lab(lab.folder)
    wiped.delete("client", "node-1")
    wiped.settle()
    receipt = wiped.receipt()
    assert (receipt["state"], "out of reach" in receipt["reasons"][0]) == ("failed", True)
    assert receipt["nodes"]["node-2"]["quarantined"] > 0
    assert versions_kept(wiped) == [0, 4]


@pytest.mark.parametrize(("back_at", "in_time"), [("baseline", True), ("watch", False)])
@pytest.mark.slow
def test_a_holder_that_reports_late_is_traced(lab, back_at, in_time):
    entry = trained(lab, "node-1")[0]
    keep(lab.testbed, "node-2", [("copy", lab.store("node-1").load(entry))])
    lab.unplug("node-1")
    lab.run(1)
    lab.delete("trajectory", entry.id)
    lab.advance_to(back_at)
    assert lab.receipt()["versions"]["shaped_from"] == 5
    lab.plug_in("node-1")
    lab.settle()
    receipt = lab.receipt()
    assert receipt["versions"]["shaped_from"] == 1
    assert versions_kept(lab)[:2] == [0, receipt["versions"]["erased"]]
    assert receipt["nodes"]["node-3"]["quarantined"] > 0
    assert ("node-1" in lab.ledger.requests()[0].attempt.erasure_steps) == in_time
    assert in_time or receipt["state"] == "failed"


@pytest.mark.slow
def test_an_import_under_way_adds_nothing_once_its_client_is_deleted(lab):
    def slow_file():
        first, second = scripted(Tabletop(), "red", 2, demonstrator=0, seed=99)
        yield "file", first
        lab.delete("client", "node-1")
        lab.settle()
        yield "file", second

    assert keep(lab.testbed, "node-1", slow_file()) == {"added": 1, "deleted": 1}
    assert lab.store("node-1").entries() == []


@pytest.mark.slow
def test_what_a_dropped_round_collected_is_contained(lab):
    lab.delete("client", "node-1")
    lab.advance_to("erase")
    agent, adapter = lab.agents["node-2"], lab.ledger.files.version(4)
    agent.handle(Train(epoch=agent.epoch, version=4, adapter=adapter, collect=True))
    lab.advance_to("repair")
    lab.fleet.sync()
    assert {e.state for e in trained(lab, "node-2", "collected") if e.version == 4} == {
        "quarantined"
    }


@pytest.mark.slow
def test_a_scratch_adapter_and_its_witness_do_not_outlive_a_later_request(lab):
    lab.delete("client", "node-1")
    lab.advance_to("erase")
    scratch, witness = sorted((lab.testbed.coordinator_dir / "requests").iterdir())
    lab.unplug("node-1")
    lab.delete("client", "node-2")
    lab.advance_to("watch", request=2)
    assert not (scratch.exists() or witness.exists())
    lab.plug_in("node-1")
    lab.settle()
    assert ran_its_course(lab.receipt(1))


@pytest.mark.slow
def test_a_node_that_left_the_config_or_never_joined_is_named_but_not_waited_for(lab):
    write_config(lab.folder, nodes=[*SMALL["nodes"][:2], {"name": "boxed"}])
    smaller = Lab(lab.folder, away=["boxed"])
    smaller.delete("task", "red")
    smaller.settle()
    assert ran_its_course(smaller.receipt())
    assert smaller.receipt()["notes"][0].endswith(
        "or been retired: boxed, node-3. Any of the data that is there stays until that node joins."
    )


@pytest.mark.slow
def test_a_purged_client_may_be_switched_off(lab):
    lab.delete("client", "node-1")
    lab.settle()
    lab.delete("trajectory", trained(lab, "node-2")[0].id)
    lab.advance_to("erase")
    lab.unplug("node-1")
    lab.settle()
    assert ran_its_course(lab.receipt())


def test_a_client_whose_only_update_was_lost_shaped_nothing(tmp_path):
    lab = Lab.create(tmp_path)
    lab.unplug("node-1")
    lab.run(1)
    adapter = lab.ledger.files.version(0)
    lab.agents["node-1"].handle(Train(epoch=0, version=0, adapter=adapter, collect=False))
    lab.plug_in("node-1")
    lab.delete("client", "node-1")
    lab.settle()
    assert (lab.receipt()["state"], lab.receipt()["versions"]["shaped_from"]) == ("verified", None)


@pytest.mark.slow
def test_sealed_data_is_not_called_erased_before_its_purge(lab):
    lab.delete("client", "node-1")
    lab.advance_to("watch")
    node = lab.receipt()["nodes"]["node-1"]
    assert (node["sealed"], node["erased"]) == (len(lab.store("node-1").entries()), 0)


def test_a_route_between_the_others_routes_is_not_taken_for_theirs(lab):
    lab.delete("client", "node-3")
    lab.advance_to("erase")
    assert lab.ledger.requests()[0].evidence.standouts == {"node-3": "particular"}
