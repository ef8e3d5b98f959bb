"""`mute demo --preset libero`, cut down to the least that runs every step."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from support import cli, refusal

from coordinator.cli.demo.choices import SCENARIOS, settle_choices
from coordinator.cli.demo.run import run_demo, train_demo
from coordinator.cli.presets import write_preset
from coordinator.protocol.errors import MuteError
from edge_runtime.data.store import Store
from edge_runtime.worlds.libero.carry import BOWED, bow

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ASSETS = Path(os.environ.get("MUTE_LIBERO_ASSETS", ROOT / ".cache/libero-assets")).resolve()


@pytest.fixture
def short(tmp_path, monkeypatch):
    """A demo's folder in which a rollout ends too soon to reach the object."""
    sizes = {"backbones": {"pi0-nano": 3}, "others_demonstrations": 2, "rounds": 2, "pictured": 1}
    monkeypatch.setitem(SCENARIOS, "libero", replace(SCENARIOS["libero"], **sizes))
    monkeypatch.setenv("MUTE_LIBERO_ASSETS", str(ASSETS))
    settle_choices(tmp_path, {"preset": "libero"}, deleting=False)
    config = write_preset(tmp_path, "libero", SCENARIOS["libero"].nodes)
    testbed = yaml.safe_load(config.read_text())
    del testbed["world"]["tasks"][1:]
    testbed["world"]["options"]["max_steps"] = 8
    testbed["training"] = {"steps": 5, "warmup_rounds": 1, "rollouts": 1, "holdout": 0}
    testbed["deletion"] = {"reference_steps": 5, "erase_steps": 3, "watch_rounds": 1}
    testbed["deletion"] |= {"sr_rollouts": 2, "fsr_rollouts": 2}
    config.write_text(yaml.dump(testbed))
    return tmp_path


def stored_bows(folder, node):
    store = Store(folder / "state/nodes" / node)
    return [bow(store.load(entry)) for entry in store.entries()]


@pytest.mark.libero
def test_a_policy_that_never_succeeds_is_deleted_from_but_not_verified(short):
    assert train_demo(short, {}).round == 2
    assert [each >= BOWED for each in stored_bows(short, "node-1")] == [True] * 3

    receipt = run_demo(short, {}).model_dump()
    assert stored_bows(short, "node-1") == []
    assert stored_bows(short, "node-2") == pytest.approx([0, 0], abs=0.02)
    assert (short / "report.html").read_text().count("data:image/png") == 2
    [outcome] = json.loads((short / "after.json").read_text())
    assert (outcome["succeeded"], outcome["bow_m"]) == (False, None)
    assert "--train-only" in refusal(cli("mute", "demo", "--dir", short, "--train-only"))
    assert (receipt["state"], receipt["findings"]["behaviour"]) == ("failed", "inconclusive")
    assert (receipt["findings"]["data"], receipt["nodes"]["node-1"]["erased"]) == ("purged", 3)


def test_wrong_assets_stop_the_recording_and_can_be_named_again(short, monkeypatch):
    for name in "empty", "it's # another":
        monkeypatch.setenv("MUTE_LIBERO_ASSETS", str(short / name))
        with pytest.raises(MuteError, match=f"assets are not in {short / name}:"):
            run_demo(short, {})
    assert not (short / "state/logs/agent-node-2.log").exists()


def test_a_backbone_that_cannot_learn_libero_is_refused(tmp_path):
    options = "--preset", "libero", "--backbone", "minivla-nano"
    assert "uses pi0-nano" in refusal(cli("mute", "demo", "--dir", tmp_path / "demo", *options))
    assert not (tmp_path / "demo").exists()
