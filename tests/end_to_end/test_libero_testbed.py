"""The short form of `make libero-demo`."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import BIN

from coordinator.ledger import Ledger
from edge_runtime.store import Store

ROOT = Path(__file__).parents[2]


@pytest.mark.libero
def test_two_nodes_import_train_roll_out_and_delete(tmp_path):
    environment = {"MUTE_LIBERO_ASSETS": str(ROOT / ".cache" / "libero-assets"), **os.environ}
    environment["PATH"] = f"{BIN}:{environment['PATH']}"
    command = [ROOT / "scripts" / "libero-demo.sh", tmp_path, "short"]
    subprocess.run(command, env=environment, check=True, timeout=900)

    receipt = json.loads((tmp_path / "receipt.json").read_text())
    assert (receipt["state"], "cannot tell" in receipt["reasons"][0]) == ("failed", True)
    assert receipt["versions"]["erased"] == 3
    assert receipt["rollouts"] == {"sr": 1, "fsr": 1}
    assert (receipt["nodes"]["node-1"]["erased"], receipt["nodes"]["node-1"]["confirmed"]) == (
        2,
        True,
    )
    assert Ledger(tmp_path / "state" / "coordinator").last_rollouts().rollouts == 1
    assert Store(tmp_path / "state" / "nodes" / "node-1").entries() == []
    kept = Store(tmp_path / "state" / "nodes" / "node-2").entries()
    assert len({entry.task for entry in kept if entry.source.endswith(".hdf5")}) == 2
