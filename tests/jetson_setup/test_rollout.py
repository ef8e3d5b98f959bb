"""Which machine changes when, what is refused beforehand, and the switch between releases."""

import os
import sqlite3
from contextlib import closing

import pytest
import yaml
from support import cli, refusal, write_config

from coordinator.protocol.config.testbed import Testbed as Config
from coordinator.protocol.errors import MuteError
from jetson_setup.provisioning.places import NODE
from jetson_setup.provisioning.release import host_config
from jetson_setup.provisioning.rollout import COORDINATOR, roll_out
from jetson_setup.provisioning.selection import chosen_nodes
from jetson_setup.provisioning.switch import switch

BOARD = {"name": "a", "host": "a.lab", "board": "orin-nx", "jetpack": "6.2"}


def rolled_out(upgrade, failing=()):
    """The groups that were activated side by side, and the outcome."""
    groups = []

    class Machine:
        is_upgrade = upgrade
        prepare, activate = "prepare", "activate"

    def together(jobs):
        groups.append([name for name, job in jobs.items() if job == "activate"])
        return {name: "broke" for name, job in jobs.items() if (name, job) in failing}

    outcome = roll_out(dict.fromkeys("abc", Machine), Machine, "broker", together)
    return [group for group in groups if group], set(outcome.failed), set(outcome.held)


@pytest.mark.parametrize(
    ("upgrade", "failing", "groups", "held"),
    [
        (False, [], [["a", "b", "c"], [COORDINATOR]], ()),
        (False, [("a", "activate")], [["a", "b", "c"], [COORDINATOR]], ()),
        (True, [], [["a"], ["b", "c"], [COORDINATOR]], ()),
        (True, [("a", "activate")], [["a"]], ("b", "c", COORDINATOR)),
        (True, [("a", "prepare")], [["b"], ["c"], [COORDINATOR]], ()),
        (True, [(name, "prepare") for name in "abc"], [], [COORDINATOR]),
        (True, [(COORDINATOR, "broker")], [], "abc"),
    ],
)
def test_an_upgrade_tries_one_node_first(upgrade, failing, groups, held):
    assert rolled_out(upgrade, failing) == (groups, {name for name, _ in failing}, set(held))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"broker": {"host": "localhost"}}, "cannot reach a broker"),
        ({"nodes": [BOARD | {"board": "agx-thor"}]}, "needs `jetpack`: 7.0"),
        ({"nodes": [BOARD, BOARD | {"name": "b"}]}, "share a host"),
        ({"nodes": [{"name": "a", "host": "a.lab", "power_mode": "15W"}]}, "no `board`"),
        ({"setup": {"files": ["../elsewhere"]}}, "not a file or folder inside"),
        ({"setup": {"wheels": "absent"}}, "setup.wheels"),
    ],
)
def test_what_cannot_work_is_refused_before_any_machine_is_touched(tmp_path, changes, said):
    given = {"nodes": [BOARD], "broker": {"host": "hub.lab"}, "state_dir": tmp_path} | changes
    with pytest.raises(MuteError, match=said):
        chosen_nodes(Config.model_validate(given), tmp_path, [])


def test_no_ledger_is_left_behind_and_no_second_coordinator_starts(lab):
    config = write_config(lab.folder, broker={"host": "127.0.0.1", "port": 9})
    with pytest.raises(MuteError, match="would not know its deletions"):
        chosen_nodes(lab.testbed.model_copy(update={"broker": object()}), lab.folder, [])
    lab.testbed.provisioned_file.touch()
    assert "two must never run" in refusal(cli("mute", "serve", "-c", config))


def test_a_machines_config_has_its_own_paths_and_no_password():
    setup = {"wheel_index": "https://me:hunter2@wheels.lab/"}
    text = host_config(Config(nodes=[BOARD], broker={"host": "hub.lab"}, setup=setup), NODE)
    there = Config.model_validate(yaml.safe_load(text))
    assert (there.state_dir, there.broker.certificates) == (NODE.state, NODE.secrets)
    assert "hunter2" not in text


SYSTEMCTL = """#!/bin/sh
cd {folder}
echo "$* $(basename "$(readlink opt/current)")" >>calls
[ "$1 $2" = "start check" ] || exit 0
[ -e opt/current/broken ] || exit 0
python3 -c "import sqlite3; sqlite3.connect('state/store.sqlite').executescript(
    'DROP TABLE kept; PRAGMA user_version = 3')"
echo "cuda failed" >log
exit 1
"""


def test_a_rejected_release_is_rolled_back_with_its_migration(tmp_path, monkeypatch):
    (tmp_path / "systemctl").write_text(SYSTEMCTL.format(folder=tmp_path))
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    root, state, units = tmp_path / "opt", tmp_path / "state", tmp_path / "units"
    state.mkdir()
    with closing(sqlite3.connect(state / "store.sqlite")) as store:
        store.executescript("CREATE TABLE kept AS SELECT 7; PRAGMA user_version = 2")

    def offer(name, broken=False):
        release, environment = root / "releases" / name, root / "environments" / name
        (release / "units").mkdir(parents=True)
        environment.mkdir(parents=True)
        (release / "units" / "agent").write_text(name)
        (release / "uses").write_text(f"{environment}\n")
        if broken:
            (release / "broken").touch()
        return switch(release, state, units, "agent", "check", str(tmp_path / "log"))

    assert offer("one") is offer("two") is None
    assert (
        offer("bad", broken=True) == "cuda failed\nRolled back: the release two is running again."
    )
    assert (root / "current").resolve().name == (units / "agent").read_text() == "two"
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [call for call in calls if "agent" in call][-3:] == [
        "disable --now agent two",
        "stop agent bad",
        "enable --now agent two",
    ]
    with closing(sqlite3.connect(state / "store.sqlite")) as store:
        assert store.execute("SELECT * FROM kept, pragma_user_version").fetchall() == [(7, 2)]
    assert offer("three") is None
    for kind in "releases", "environments":
        assert {each.name for each in (root / kind).iterdir()} == {"two", "three"}
