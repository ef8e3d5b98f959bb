"""State that an earlier release wrote: two nodes, some rounds and one closed request."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import Lab, ran_its_course, trained

from coordinator.cli.verbs.deleting import verify
from coordinator.deletion.request import Request
from coordinator.ledger.check import check_ledger
from coordinator.ledger.keys import PUBLIC_KEY
from coordinator.ledger.ledger import Ledger
from coordinator.method.influence import replay
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.messages import Arrival
from coordinator.receipts.signing import signed

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("state-format-*.tar.xz"))


@pytest.mark.parametrize("archive", FIXTURES, ids=lambda archive: archive.name)
@pytest.mark.slow
def test_it_opens_whole_means_the_same_and_goes_on(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected, lab = json.loads((tmp_path / "expected.json").read_text()), Lab(tmp_path)
    receipt = lab.receipt(1)
    assert "An earlier release gave this verdict" in receipt["notes"].pop(0)
    assert receipt["plan"] is None or receipt["plan"].pop("robot_use") is None
    assert {node.pop("relabelled") for node in receipt["nodes"].values()} == {0}
    assert {field: receipt[field] for field in expected["receipt"]} == expected["receipt"]

    node = lab.agents["node-2"].node
    node.policy.head.load(lab.ledger.files.version(lab.ledger.version))
    losses = {
        entry.id: node.policy.step_loss(node.features.of(entry), 0).sum().item()
        for entry in node.store.entries()
    }
    assert losses == pytest.approx(expected["losses"], rel=1e-4)

    lab.run(1)
    assert (lab.ledger.round, lab.fleet.problems) == (expected["round"] + 1, {})
    lab.delete("trajectory", trained(lab, "node-2")[0].id)
    lab.settle()
    assert ran_its_course(lab.receipt(2))
    place = signed(lab.ledger, 2, {})["ledger"]
    assert check_ledger(lab.testbed.coordinator_dir, 2, place)["requests"] == 2


def test_a_receipt_signed_under_format_2_still_verifies_and_a_quarantine_holds(tmp_path, capsys):
    shutil.unpack_archive(FIXTURES[0].with_name("state-format-2.tar.xz"), tmp_path)
    verify(tmp_path / "receipt.json", tmp_path / "public-key.pem", as_json=True)
    assert json.loads(capsys.readouterr().out)["checked"] == ["signature"]
    assert sum(entry.withheld for entry in Lab(tmp_path).store("node-1").entries()) == 1


def test_a_request_that_was_open_under_the_audit_by_paths_is_measured_again(tmp_path, capsys):
    """Release 143ea5e took the state of format 2, and left a second request in its watch."""
    shutil.unpack_archive(FIXTURES[0].with_name("open-request-format-2.tar.xz"), tmp_path)
    lab = Lab(tmp_path)
    assert (lab.receipt(2)["stage"], lab.receipt(2)["fsr"]["before"]) == ("watch", None)
    lab.settle()
    earlier, resumed = lab.receipt(1), lab.receipt(2)
    assert (resumed["stage"], resumed["findings"]["data"]) == ("closed", "purged")
    assert resumed["resemblance"]["before"]["value"] is not None
    assert earlier["findings"] == {"data": "purged", "behaviour": None, "utility": None}
    assert any("only the gripper's paths" in note for note in earlier["notes"])

    def verified(file):
        verify(file, config=tmp_path / "testbed.yaml", as_json=True)
        result = json.loads(capsys.readouterr().out)
        return result["request"], result["checked"]

    for receipt in earlier, resumed:
        (file := tmp_path / "receipt.json").write_text(json.dumps(receipt))
        assert verified(file) == (receipt["request"], ["signature", "ledger"])

    # The archives hold no private key, so the receipt saved back then needs its own public one.
    shutil.unpack_archive(FIXTURES[0].with_name("state-format-2.tar.xz"), tmp_path / "saved")
    shutil.copy(tmp_path / "saved" / PUBLIC_KEY, lab.testbed.coordinator_dir)
    assert verified(tmp_path / "saved/receipt.json") == (1, ["signature", "ledger"])


def dropped(before, after, path=""):
    """The paths in `before` at which `after` has nothing, or something else."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return set() if before == after else {path}
    missing = {f"{path}/{key}" for key in before.keys() - after.keys()}
    shared = before.keys() & after.keys()
    return missing.union(*(dropped(before[key], after[key], f"{path}/{key}") for key in shared))


def test_a_request_that_is_stored_again_keeps_all_but_what_is_upgraded(tmp_path):
    shutil.unpack_archive(FIXTURES[0].with_name("open-request-format-2.tar.xz"), tmp_path)
    with closing(sqlite3.connect(Ledger.file(tmp_path / "state/coordinator"))) as db:
        records = [record for (record,) in db.execute("SELECT record FROM requests ORDER BY id")]
    closed, watching = map(json.loads, records)
    again = [json.loads(Request.model_validate_json(record).stored()) for record in records]
    for before, after in zip((closed, watching), again, strict=True):
        assert before.keys() - after.keys() == {"witnesses"}
        assert after["confirmers"] == before.pop("witnesses")

    # A closed request's FSR is summed over its holders, of which this has one.
    for name in "before", "floor", "after", "relearned":
        assert not dropped(closed[name]["findings"]["node-1"].pop("fsr"), again[0][name]["fsr"])
    assert dropped(closed, again[0]) == set()
    # An open one is measured again.
    measured = {"/before/success", "/before/findings/node-2", "/floor/findings/node-2"}
    assert dropped(watching, again[1]) == measured


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(FIXTURES[0].with_name("state-format-1.tar.xz"), tmp_path)
    return tmp_path / "state" / "coordinator"


def test_a_migrated_ledger_replays_as_format_1_did(format_1):
    ledger = Ledger(format_1)
    arrivals = {"node-2": [Arrival(trained_from=0, collected_under=None, weight=2)]}
    # From the last release that wrote format 1.
    expected = [0, 1, 0.5710578488936753, 0.4797005774248465, 0.4797005774248465]
    expected += [0.43271674639767743, 0.37054924577727016, 0.3234526917593645]
    assert replay(ledger.steps(), arrivals, 5, 0.6) == pytest.approx(expected, rel=1e-12)
    assert ledger.last_rollouts().model_dump() == {"hits": 4, "rollouts": 4}


def test_the_migration_chains_the_history_and_makes_the_tables_of_a_new_ledger(format_1, tmp_path):
    def columns(ledger):
        names = [name for (name,) in ledger._db.rows("SELECT name FROM sqlite_master")]
        return {n: [tuple(c) for c in ledger._db.rows(f"PRAGMA table_info({n})")] for n in names}

    ledger = Ledger(format_1)
    assert columns(ledger) == columns(Ledger(tmp_path / "new"))
    checked = check_ledger(format_1, 1, signed(ledger, 1, {})["ledger"])
    assert (checked["links"], checked["versions"], checked["adapters"]) == (9, 8, 5)


def test_a_failed_migration_leaves_the_ledger_as_it_was(format_1):
    content, unreadable = (
        Ledger.file(format_1).read_bytes(),
        format_1 / "adapters/000007.safetensors",
    )
    unreadable.unlink()
    unreadable.mkdir()
    with pytest.raises(IsADirectoryError):
        Ledger(format_1)
    assert Ledger.file(format_1).read_bytes() == content


def test_a_check_does_not_migrate(format_1):
    content = Ledger.file(format_1).read_bytes()
    with pytest.raises(MuteError, match="has format 1"):
        check_ledger(format_1, 1, {})
    assert Ledger.file(format_1).read_bytes() == content
