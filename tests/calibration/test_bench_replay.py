"""What `bench replay` compares. How fast either side is, is not tested."""

import json
import os

import pytest
from support import cli

from calibration.bench import replay
from coordinator.protocol.errors import MuteError


def test_both_sides_give_the_same_influence_without_torch():
    arguments = ["bench", "replay", "--rounds", 12, "--nodes", 3, "--json"]
    done = cli("mute-calibrate", *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    result = json.loads(done.stdout)
    assert (result["rounds"], result["nodes"]) == (12, 3)
    assert result["gamma_error"] < 1e-12
    assert result["speedup"] == pytest.approx(result["baseline_s"] / result["ours_s"])
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "numpy" in imported and "torch" not in imported


def test_replays_that_differ_give_no_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "replay", lambda *_: [0, 1, 1])
    with pytest.raises(MuteError, match="differ in γ"):
        replay.measure(tmp_path, rounds=2, nodes=2, repeats=1)
