"""`--method rewind`."""

import shlex
import shutil

import pytest
from support import Lab, add_demonstrations, trained, versions_kept, write_config

from coordinator.method import aggregation
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire import commands
from edge_runtime.importing.demonstrations import keep, scripted
from edge_runtime.worlds.tabletop import Tabletop


def weights(lab, version=None):
    return aggregation.flatten(lab.ledger.files.version(version or lab.ledger.version))


@pytest.mark.slow
def test_two_testbeds_that_differ_in_the_deleted_data_alone_end_bit_for_bit_alike(tmp_path):
    labs = []
    for demonstrator in 0, 3:
        folder = tmp_path / str(demonstrator)
        add_demonstrations(load_testbed(write_config(folder)))
        labs.append(lab := Lab(folder))
        lab.run(3)
        guest = list(scripted(Tabletop(), "red", 6, demonstrator, seed=7))
        keep(lab.testbed, "node-1", (("guest", each) for each in guest))
        lab.run(2)
        lab.delete("trajectory", *(each.id for each in guest), method="rewind")
    assert (weights(labs[0]) != weights(labs[1])).any()
    for lab in labs:
        lab.settle()
        assert (lab.receipt()["state"], lab.receipt()["rewound_to"]) == ("verified", 3)
        assert versions_kept(lab) == [0, 1, 2, 3, 6, 7, 8, 9]
    assert (weights(labs[0]) == weights(labs[1])).all()


def test_it_needs_no_help_from_the_holder(lab):
    lab.unplug("node-1")
    lab.delete("client", "node-1", method="rewind")
    lab.settle()
    receipt = lab.receipt()
    assert (receipt["stage"], receipt["rewound_to"], receipt["reasons"]) == ("purge", 0, [])
    assert all(e.version is None or e.version > 5 for e in lab.agents["node-2"].node.training_set())
    lab.plug_in("node-1")
    lab.settle()
    assert (lab.receipt()["state"], lab.store("node-1").entries()) == ("verified", [])


@pytest.mark.slow
def test_it_makes_good_a_failed_request_whose_data_is_gone(lab):
    lab = lab.reconfigured(uplink_budget=0)
    lab.delete("task", "red")
    lab.settle()
    with pytest.raises(MuteError, match="deleted already"):
        lab.delete("task", "red")
    _, _, method, *selection = shlex.split(lab.receipt()["next"])
    lab.delete(*selection, method=method)
    lab.settle()
    assert (lab.receipt()["state"], lab.receipt()["rewound_to"]) == ("verified", 0)
    assert (lab.receipt(1)["state"], lab.receipt(1)["next"]) == ("failed", None)
    with pytest.raises(MuteError, match="deleted already"):
        lab.delete(*selection, method=method)
    with pytest.raises(MuteError, match="would not be exact"):
        lab.quarantine("client", "node-2", release=True, request=2)
    in_use = lab.agents["node-2"].node.training_set()
    lab.quarantine("client", "node-2", release=True, request=1)
    lab.settle()
    assert lab.agents["node-2"].node.training_set() == in_use


@pytest.mark.slow
def test_it_waits_for_an_earlier_erasure_and_never_returns_to_what_that_data_shaped(lab):
    late = next(e for e in trained(lab, "node-1", "collected") if e.version == 3)
    lab.delete("client", "node-2")
    lab.delete("trajectory", late.id, method="rewind")
    lab.advance_to("baseline")
    lab.advance_to("audit", request=1)
    assert "waits for request 1" in lab.receipt()["notes"][0]
    lab.settle()
    first, second = lab.receipt(1), lab.receipt(2)
    assert (second["versions"]["shaped_from"], second["rewound_to"]) == (4, 0)
    assert second["versions"]["erased"] > first["versions"]["after"]
    assert versions_kept(lab)[:2] == [0, second["versions"]["erased"]]


def test_a_second_rewind_keeps_what_was_learned_since_the_first(lab):
    lab.delete("client", "node-1", method="rewind")
    lab.settle()
    newest = max(trained(lab, "node-2", "collected"), key=lambda entry: entry.version)
    lab.delete("trajectory", newest.id, method="rewind")
    lab.settle()
    assert lab.receipt()["rewound_to"] == newest.version > lab.receipt(1)["versions"]["erased"]


@pytest.mark.slow
def test_a_late_report_of_an_older_copy_fails_it_and_offers_another(lab):
    entry = trained(lab, "node-1")[0]
    keep(lab.testbed, "node-2", [("copy", lab.store("node-1").load(entry))])
    lab.unplug("node-1")
    lab.run(1)
    lab.delete("trajectory", entry.id, method="rewind")
    lab.advance_to("watch")
    lab.plug_in("node-1")
    lab.settle()
    receipt = lab.receipt()
    assert receipt["reasons"] == ["A late report shows that deleted data had shaped version 4."]
    assert receipt["next"].endswith(entry.id)
    assert "exact" not in " ".join(receipt["notes"]) and "not exact" in receipt["not_promised"][0]
    lab.delete("trajectory", entry.id, method="rewind")
    lab.settle()
    assert (lab.receipt()["state"], lab.receipt()["rewound_to"]) == ("verified", 0)


def test_a_report_that_comes_after_a_request_has_closed_still_counts(lab):
    entry = trained(lab, "node-1")[0]
    keep(lab.testbed, "node-2", [("copy", lab.store("node-1").load(entry))])
    lab.unplug("node-1")
    lab.run(1)
    lab.delete("trajectory", entry.id)
    lab.advance_to("baseline")
    lab.time += 3601
    lab.settle()
    lab.plug_in("node-1")
    lab.settle()
    assert versions_kept(lab) == [0, 5]
    lab.delete("trajectory", entry.id, method="rewind")
    lab.advance_to("repair")
    assert lab.receipt()["rewound_to"] == 0


def test_a_holder_that_returns_wiped_is_not_taken_to_have_held_nothing(lab):
    lab.unplug("node-1")
    lab.command(commands.SetPaused(paused=True))
    lab.delete("client", "node-1", method="rewind")
    lab.settle()
    shutil.rmtree(lab.testbed.node_dir("node-1"))
    wiped = Lab(lab.folder)
    wiped.command(commands.SetPaused(paused=False))
    wiped.advance_to("repair")
    assert wiped.receipt()["rewound_to"] == 0
