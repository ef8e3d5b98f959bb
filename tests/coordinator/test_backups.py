"""Nodes that come back from an old backup, or wiped."""

import shutil

import pytest
from support import Lab, add_demonstrations, ran_its_course, trained, versions_kept, write_config


def restore(lab, node, backup=None):
    shutil.rmtree(lab.testbed.node_dir(node))
    if backup:
        shutil.copytree(backup / node, lab.testbed.node_dir(node))
    return Lab(lab.folder)


def quarantined(lab, node):
    return {entry.id for entry in lab.store(node).entries() if entry.state == "quarantined"}


@pytest.mark.parametrize("kind", ["trajectory", "client", "task"])
@pytest.mark.slow
def test_data_that_a_backup_has_as_untrained_is_erased_all_the_same(lab, backups, kind):
    entry = trained(lab, "node-1")[0]
    lab = restore(lab, "node-1", backups / "0")
    lab.delete(kind, {"trajectory": entry.id, "client": "node-1", "task": entry.task}[kind])
    lab.settle()
    receipt = lab.receipt()
    assert ran_its_course(receipt)
    versions = receipt["versions"]
    assert (versions["shaped_from"], versions_kept(lab)[:2]) == (1, [0, versions["erased"]])
    assert any("restored from a backup" in note for note in receipt["notes"]) == (
        kind != "trajectory"
    )


def test_a_restore_during_a_rewind_does_not_shorten_it(lab, backups):
    lab.delete("trajectory", trained(lab, "node-1")[0].id, method="rewind")
    lab.advance_to("baseline")
    lab = restore(lab, "node-1", backups / "0")
    lab.advance_to("repair")
    assert lab.receipt()["rewound_to"] == 0


@pytest.mark.parametrize("backup", [None, "0"])
def test_a_trajectory_that_is_lost_before_it_is_sealed_fails_its_request(lab, backups, backup):
    lab.delete("trajectory", trained(lab, "node-1", "collected")[0].id)
    lab = restore(lab, "node-1", backup and backups / backup)
    lab.settle()
    assert lab.receipt()["state"] == "failed"
    assert "out of reach" in lab.receipt()["reasons"][0]


def test_a_client_whose_data_all_came_after_its_backup_can_only_be_rewound(tmp_path):
    lab = Lab(write_config(tmp_path / "lab").parent)
    shutil.copytree(lab.folder / "state/nodes", tmp_path / "empty")
    add_demonstrations(lab.testbed)
    lab.run(2)
    lab = restore(lab, "node-1", tmp_path / "empty")
    lab.delete("client", "node-1")
    lab.settle()
    assert lab.receipt()["state"] == "failed"
    lab.delete("client", "node-1", method="rewind")
    lab.advance_to("repair")
    assert lab.receipt()["rewound_to"] == 0


@pytest.mark.slow
def test_a_node_that_only_restarted_is_not_taken_for_a_backup(lab):
    lab.delete("client", "node-3")
    lab.settle()
    assert Lab(lab.folder).ledger.restored() == {}


@pytest.mark.slow
def test_an_old_release_does_not_undo_a_later_quarantine(lab, backups):
    lab.delete("trajectory", trained(lab, "node-1")[0].id)
    lab.settle()
    lab.quarantine("client", "node-2", release=True, request=1)
    lab.delete("client", "node-3")
    lab.settle()
    before = quarantined(lab, "node-2")
    lab = restore(lab, "node-2", backups / "4")
    held = {entry.id for entry in lab.store("node-2").entries()}
    assert before & held
    assert before & held <= quarantined(lab, "node-2")
