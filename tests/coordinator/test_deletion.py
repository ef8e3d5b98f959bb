"""The life of a deletion, over the real coordinator and agents in one process."""

import shutil
from itertools import pairwise

import numpy as np
import pytest
from support import Lab, figures, files_holding, ran_its_course, traces, trained, versions_kept

from coordinator.fleet.nodes import Fleet
from coordinator.ledger.ledger import Ledger
from coordinator.method import aggregation
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire import commands
from coordinator.protocol.wire.messages import Erase, Selection, Train
from coordinator.service.loop import Loop
from edge_runtime.importing.demonstrations import keep


def traces_of(lab, node, entries):
    return [needle for entry in entries for needle in traces(lab.store(node).load(entry))[1:]]


@pytest.mark.slow
def test_a_client_deletion_from_seal_to_receipt(lab):
    lab = lab.reconfigured(release=False)
    doomed = lab.store("node-1").entries()
    needles = traces_of(lab, "node-1", doomed)
    needles += [entry.seed.to_bytes(6, "big") for entry in doomed if entry.seed > 2**31]
    needles += [aggregation.flatten(lab.ledger.files.version(3))[:8].astype(np.float32).tobytes()]
    assert len(files_holding(lab.folder, needles)) == len(doomed) + 2
    echo = {node: trained(lab, node, "collected") for node in ("node-2", "node-3")}
    seen = lab.spy()

    lab.delete("client", "node-1")
    lab.advance_to("baseline")
    assert lab.store("node-1").counts() == {"sealed": len(doomed)}
    assert lab.receipt()["state"] == "pending"
    lab.advance_to("watch")
    assert lab.receipt()["state"] == "watching"
    [subspace] = lab.ledger.files.subspaces(lab.ledger.requests())
    [witness] = lab.ledger.files.witnesses(1, ["node-1"]).by_holder.values()
    needles += [max(each.values(), key=np.size).tobytes() for each in (subspace, witness)]
    assert all(files_holding(lab.folder, [needle]) for needle in needles[-2:])
    lab.settle()

    receipt = lab.receipt()
    assert ran_its_course(receipt)
    assert receipt["versions"] == {"shaped_from": 1, "before": 4, "erased": 5, "after": 8}
    assert receipt["nodes"]["node-1"]["erased"] == len(doomed)
    assert all(node["confirmed"] for node in receipt["nodes"].values())
    for node, carriers in echo.items():
        quarantined = [e.id for e in lab.store(node).entries() if e.state == "quarantined"]
        assert quarantined == [entry.id for entry in carriers]
        assert receipt["nodes"][node]["quarantined"] == len(carriers) > 0
        assert receipt["nodes"][node]["recollected"] == len(carriers)
    rounds = [(node, reply) for node, call, reply in seen if isinstance(call, Train)]
    assert {node for node, _ in rounds} == set(echo)
    assert all(cohort > 5 for _, update in rounds for cohort in update.counts.cohorts)
    assert files_holding(lab.folder, needles) == []
    assert versions_kept(lab) == [0, 5, 6, 7, 8]
    assert list((lab.testbed.coordinator_dir / "requests").iterdir()) == []
    assert lab.agents["node-1"].node.features.size == 0
    # Two references, an erasure, two repairs and a probe. At 16 bits, a witness and 4 directions.
    assert receipt["uplink_adapters"] == pytest.approx(8.5, abs=0.3)


@pytest.mark.slow
def test_rounds_after_an_erasure_stay_out_of_the_forget_subspace(lab):
    lab.delete("client", "node-1")
    lab.advance_to("audit")
    [subspace] = lab.ledger.files.subspaces(lab.ledger.requests())
    rows = [aggregation.flatten({k: v[row] for k, v in subspace.items()}) for row in range(4)]
    erased, newest = (aggregation.flatten(lab.ledger.files.version(v)) for v in (5, 8))
    assert np.abs(np.stack(rows) @ (newest - erased)).max() < 1e-5 * np.linalg.norm(newest - erased)


@pytest.mark.slow
def test_a_task_is_erased_on_each_holder_in_turn_and_never_collected_again(lab):
    lab = lab.reconfigured(max_irr=0.01)
    seen = lab.spy()
    lab.delete("task", "red")
    lab.settle()
    erasures = [(call, reply) for _, call, reply in seen if isinstance(call, Erase)]
    assert len(erasures) == 3
    for (_, result), (following, _) in pairwise(erasures):
        assert (aggregation.flatten(following.adapter) == aggregation.flatten(result.adapter)).all()
    assert ran_its_course(lab.receipt())
    assert {e.task for node in lab.agents for e in lab.store(node).entries()} == {"blue"}


@pytest.mark.slow
def test_a_trajectory_goes_with_its_copies_and_cannot_come_back_on_any_node(lab):
    entry, neighbour, *_ = trained(lab, "node-1")
    trajectory = lab.store("node-1").load(entry)
    assert keep(lab.testbed, "node-2", [("copy", trajectory)]) == {"added": 1}
    lab.delete("trajectory", entry.id)
    lab.settle()
    assert [node["erased"] for node in lab.receipt()["nodes"].values()] == [1, 1, 0]
    assert files_holding(lab.folder, traces(trajectory)[1:]) == []
    assert neighbour in lab.store("node-1").entries()
    for node in lab.agents:
        assert keep(lab.testbed, node, [("again", trajectory)]) == {"deleted": 1}


def test_a_deleted_clients_demonstrations_cannot_be_imported_elsewhere(lab):
    trajectory = lab.store("node-1").load(trained(lab, "node-1")[0])
    lab.delete("client", "node-1")
    lab.advance_to("baseline")
    assert keep(lab.testbed, "node-2", [("moved", trajectory)]) == {"deleted": 1}
    with pytest.raises(MuteError, match="node-1 was deleted"):
        keep(lab.testbed, "node-1", [("again", trajectory)])


def test_data_that_was_never_trained_on_is_purged_without_an_erasure(lab):
    entry = next(entry for entry in lab.store("node-1").entries() if entry.held_out)
    lab.delete("trajectory", entry.id)
    lab.settle()
    receipt = lab.receipt()
    assert (receipt["state"], receipt["irr"], lab.ledger.version) == ("verified", None, 4)
    assert "never shaped" in receipt["notes"][0]
    assert entry not in lab.store("node-1").entries()
    assert versions_kept(lab) == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_the_newest_unshaped_version_is_kept(lab):
    late = next(e for e in trained(lab, "node-1", "collected") if e.version == 3)
    lab.delete("trajectory", late.id)
    lab.settle()
    assert versions_kept(lab) == [0, 1, 2, 3, 5, 6, 7, 8]
    assert [node["quarantined"] for node in lab.receipt()["nodes"].values()] == [0, 0, 0]


@pytest.mark.slow
def test_retraining_replays_the_history_from_version_0_and_contains_nothing(lab):
    first = aggregation.flatten(lab.ledger.files.version(0))
    lab.delete("client", "node-1", method="retrain")
    lab.settle()
    assert (aggregation.flatten(lab.ledger.files.version(5)) == first).all()
    assert lab.ledger.count("repair") == 4
    assert "quarantined" not in lab.store("node-2").counts()
    assert lab.store("node-1").entries() == []


@pytest.mark.parametrize(
    ("granularity", "targets", "message"),
    [
        ("client", ["node-9"], "Unknown node 'node-9'"),
        ("client", ["node-1", "node-2"], "one client"),
        ("task", ["rad"], "Did you mean 'red'"),
        ("task", ["'; DROP TABLE requests; --"], "Unknown task"),
        ("trajectory", ["0123456789abcdef"], "Unknown trajectory"),
    ],
)
def test_an_unknown_target_changes_nothing(lab, granularity, targets, message):
    if granularity == "trajectory":
        targets = [*targets, trained(lab, "node-1")[0].id]
    with pytest.raises(MuteError, match=message):
        lab.delete(granularity, *targets)
    lab.settle()
    assert (lab.ledger.requests(), lab.ledger.epoch) == ([], 0)
    assert "sealed" not in lab.store("node-1").counts()


def test_a_command_delivered_twice_is_one_request_and_a_second_one_is_refused(lab):
    selection = Selection(granularity="client", targets=("node-1",))
    command = commands.Delete(selection=selection, method="mute", token="same")
    assert lab.command(command)["request"] == lab.command(command)["request"] == 1
    with pytest.raises(MuteError, match="deleted already, by request 1"):
        lab.delete("client", "node-1")


@pytest.mark.slow
def test_a_node_that_was_away_holds_up_the_receipt_and_contains_before_it_trains(lab):
    lab.unplug("node-3")
    lab.delete("client", "node-1")
    lab.settle()
    receipt = lab.receipt()
    assert (receipt["state"], receipt["nodes"]["node-3"]["confirmed"]) == ("watching", False)
    lab.plug_in("node-3")
    seen = lab.spy()
    lab.run(1)
    [update] = [reply for node, call, reply in seen if node == "node-3" and isinstance(call, Train)]
    assert update.counts.cohorts.keys() <= {8}
    assert ran_its_course(lab.receipt())


def test_a_holder_absent_at_the_deadline_fails_the_request_and_purges_on_its_return(lab):
    needles = traces_of(lab, "node-1", lab.store("node-1").entries())
    lab.unplug("node-1")
    lab.delete("client", "node-1")
    lab.run(1)
    assert (lab.receipt()["state"], lab.ledger.round) == ("pending", 5)
    lab.time += 3601
    lab.settle()
    receipt = lab.receipt()
    assert receipt["state"] == "failed"
    assert "node-1 absent" in receipt["reasons"][0]
    assert "was not erased" in receipt["notes"][0]
    assert receipt["nodes"]["node-2"]["quarantined"] > 0
    assert versions_kept(lab) == [0, 5]
    lab.plug_in("node-1")
    lab.run(1)
    assert files_holding(lab.folder, needles) == []
    assert (lab.receipt()["state"], lab.receipt()["nodes"]["node-1"]["confirmed"]) == (
        "failed",
        True,
    )
    assert versions_kept(lab) == [0, 6]


@pytest.mark.slow
def test_what_is_collected_while_the_holder_is_away_is_contained_too(lab):
    lab.delete("client", "node-1")
    lab.advance_to("erase")
    lab.unplug("node-1")
    lab.run(1)
    lab.plug_in("node-1")
    lab.advance_to("repair")
    lab.fleet.sync()
    meanwhile = [e for e in trained(lab, "node-2", "collected") if e.version == 4]
    assert {entry.state for entry in meanwhile} == {"quarantined"}


def test_a_pause_holds_the_erasure_but_neither_the_seal_nor_the_purge(lab):
    lab.command(commands.SetPaused(paused=True))
    lab.delete("client", "node-1")
    lab.settle()
    assert (lab.store("node-1").counts().keys(), lab.ledger.version) == ({"sealed"}, 4)
    lab.time += 3601
    lab.settle()
    assert (lab.store("node-1").entries(), lab.receipt()["state"]) == ([], "failed")


@pytest.mark.slow
def test_a_node_restored_from_a_backup_deletes_again_before_it_trains(lab, tmp_path):
    entry, folder = trained(lab, "node-1")[0], lab.testbed.node_dir("node-1")
    shutil.copytree(folder, tmp_path / "backup")
    lab.delete("trajectory", entry.id)
    lab.settle()
    receipt = lab.receipt()
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "backup", folder)
    restored = Lab(lab.folder)
    assert entry.id not in [each.id for each in restored.store("node-1").entries()]
    assert restored.receipt() == receipt


def test_a_job_from_before_a_request_is_refused(lab):
    stale = Train(epoch=0, version=4, adapter=lab.ledger.files.version(4), collect=True)
    lab.delete("client", "node-1")
    lab.advance_to("erase")
    with pytest.raises(MuteError, match="epoch"):
        lab.agents["node-2"].handle(stale)


@pytest.mark.slow
def test_overlapping_requests_each_close_and_keep_what_the_other_needs(lab):
    lab.delete("client", "node-1")
    lab.advance_to("audit")
    lab.delete("task", "red")
    lab.advance_to("closed", request=1)
    assert lab.receipt(2)["versions"]["before"] in versions_kept(lab)
    lab.settle()
    assert ran_its_course(lab.receipt(1))
    assert (lab.receipt(2)["stage"], lab.receipt(2)["fsr"]["after"] is None) == ("closed", False)
    assert "fell to request 1" in lab.receipt(2)["notes"][0]
    assert versions_kept(lab)[:2] == [0, lab.receipt(2)["versions"]["erased"]]


@pytest.mark.slow
def test_a_coordinator_that_restarts_after_every_step_gives_the_same_result(lab, tmp_path):
    steady = Lab(shutil.copytree(lab.folder, tmp_path / "steady"))
    for each in (steady, lab):
        each.delete("client", "node-1")
    steady.settle()

    def restarted():
        return Loop(Fleet(lab.testbed, Ledger(lab.testbed.coordinator_dir), lab.transport))

    while restarted().step():
        pass
    # Each restart costs one more sync.
    uplink = {"uplink_bytes": 0, "uplink_adapters": 0}
    assert figures(lab.receipt()) | uplink == figures(steady.receipt()) | uplink
    ours, theirs = (aggregation.flatten(each.ledger.files.version(8)) for each in (lab, steady))
    assert (ours == theirs).all()


@pytest.mark.slow
def test_what_the_evidence_releases_is_trained_on_before_the_audit(lab):
    seen = lab.spy()
    lab.delete("client", "node-1")
    lab.settle()
    released = 0
    for node in "node-2", "node-3":
        back = [entry for entry in lab.store(node).entries() if entry.released_by]
        last = [reply for who, call, reply in seen if who == node and isinstance(call, Train)][-1]
        assert {cohort for cohort in last.counts.cohorts if cohort < 5} == {e.version for e in back}
        assert lab.receipt()["nodes"][node]["released"] == len(back)
        released += len(back)
    assert released
