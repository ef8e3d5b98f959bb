"""`mute-node data`."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import cli, cli_json, refusal, write_config

from edge_runtime.importing.demonstrations import scripted
from edge_runtime.importing.hdf5 import write_demonstrations
from edge_runtime.worlds.tabletop import Tabletop


@pytest.fixture
def node(tmp_path):
    return "-c", write_config(tmp_path), "--node", "node-1"


@pytest.fixture
def file(tmp_path, node):
    options = "--task", "red", "--count", 3, "--out", tmp_path / "files"
    [file] = cli_json("mute-node", "data", "generate", *node, *options)["files"]
    return Path(file)


@pytest.mark.slow
def test_importing_or_generating_twice_adds_nothing(node, file):
    first, second = (cli_json("mute-node", "data", "import", file, *node) for _ in range(2))
    assert first == {"imported": 3, "skipped": 0, "deleted": 0}
    assert second == {"imported": 0, "skipped": 3, "deleted": 0}
    more = cli_json("mute-node", "data", "generate", *node, "--task", "red", "--count", 4)
    assert (more["imported"], more["skipped"]) == (1, 3)
    listed = cli_json("mute-node", "data", "list", *node)["trajectories"]
    assert [(each["task"], each["origin"]) for each in listed] == [("red", "demonstration")] * 4
    assert listed[0]["id"] in cli("mute-node", "data", "list", *node).stdout


def test_several_tasks_share_the_count_evenly(node):
    cli_json(
        "mute-node", "data", "generate", *node, "--task", "red", "--task", "blue", "--count", 5
    )
    listed = cli_json("mute-node", "data", "list", *node)["trajectories"]
    assert sorted(each["task"] for each in listed) == ["blue"] * 2 + ["red"] * 3


@pytest.mark.parametrize("spoil", [lambda data: data[: len(data) // 2], lambda _: b"a,b\n1,2\n"])
def test_one_bad_file_stops_the_whole_import(tmp_path, node, file, spoil):
    bad = tmp_path / "blue_demo.hdf5"
    bad.write_bytes(spoil(file.read_bytes()))
    assert bad.name in refusal(cli("mute-node", "data", "import", file, bad, *node))
    assert not (tmp_path / "state").exists()


def test_an_unknown_node_or_task_is_refused(tmp_path, node, file):
    assert "Unknown node" in refusal(cli("mute-node", "data", "import", file, *node[:3], "node-7"))
    assert "Unknown task" in refusal(cli("mute-node", "data", "generate", *node, "--task", "pink"))
    assert not (tmp_path / "state").exists()


def test_a_purged_trajectory_stays_out_when_its_file_is_imported_again(lab):
    store = lab.store("node-1")
    entry = next(entry for entry in store.entries() if entry.held_out)
    file = write_demonstrations(lab.folder, entry.task, [store.load(entry)])
    lab.delete("trajectory", entry.id)
    lab.settle()
    done = cli("mute-node", "data", "import", file, "--node", "node-1", cwd=lab.folder)
    assert (done.stdout, "stay out" in done.stderr) == ("Imported 0, skipped 1.\n", True)
    assert entry.id not in [each.id for each in store.entries()]


def test_unscaled_actions_get_a_warning(tmp_path, node):
    shown = next(scripted(Tabletop(), "red", 1, demonstrator=0, seed=0))
    file = write_demonstrations(tmp_path, "red", [replace(shown, actions=50 * shown.actions)])
    assert "outside [-1, 1]" in cli("mute-node", "data", "import", file, *node).stderr
