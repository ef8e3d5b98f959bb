"""State that an earlier release wrote: two nodes, some rounds and one closed request."""

import json
import shutil
from pathlib import Path

import pytest
from support import Lab, only_statistics, trained

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("state-format-*.tar.xz"))


@pytest.mark.parametrize("archive", FIXTURES, ids=lambda archive: archive.name)
def test_it_opens_whole_means_the_same_and_goes_on(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected, lab = json.loads((tmp_path / "expected.json").read_text()), Lab(tmp_path)
    receipt = lab.receipt(1)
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
    assert only_statistics(lab.receipt(2))
