"""`mute demo` at its real size."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest
from support import BIN, Lab, alive, cli, refusal, wait_until

from coordinator.cli.demo.scenario import OWNER
from coordinator.cli.demo.tabletop import TABLETOP
from coordinator.cli.presets import write_preset
from coordinator.method.statistics import MIN_GAP

pytestmark = [pytest.mark.xdist_group("demo"), pytest.mark.slow]
ROUNDS = TABLETOP.rounds
COUNTS = "quarantined", "released", "recollected", "owed"


def rounds_done(folder):
    if not list(folder.glob("state/coordinator/adapters/*")):
        return 0
    with closing(sqlite3.connect(folder / "state/coordinator/ledger.sqlite", timeout=60)) as db:
        return db.execute("SELECT COUNT(*) FROM versions WHERE kind = 'round'").fetchone()[0]


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """A demo that got Ctrl-C after its training, with the processes that it had then."""
    folder = tmp_path_factory.mktemp("demo")
    demo = psutil.Popen(
        [BIN / "mute", "demo", "--dir", folder, "--seed", "1"],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: demo.poll() is not None or rounds_done(folder) >= ROUNDS - 1, 600)
        children = demo.children(recursive=True)
        os.killpg(demo.pid, signal.SIGINT)
        demo.wait(30)
    finally:
        if demo.poll() is None:
            demo.kill()
    return folder, demo.returncode, children, alive(children)


def test_ctrl_c_leaves_none_of_the_six_processes_behind(interrupted):
    _, code, children, left = interrupted
    assert (code, len(children), left) == (130, 6, [])


def test_the_demo_resumes_and_its_deletion_verifies(interrupted, tmp_path):
    folder = shutil.copytree(interrupted[0], tmp_path / "demo")
    done = cli("mute", "demo", "--dir", folder, "--json")
    assert done.returncode == 0, done.stderr
    receipt = json.loads(done.stdout)
    counts = {name: sum(node[name] for node in receipt["nodes"].values()) for name in COUNTS}
    # The success rate is back at once, which ends re-collection.
    assert counts["owed"] == 0 < counts["recollected"] < counts["quarantined"] - counts["released"]
    assert (receipt["joules"] > 0, receipt["joules_simulated"]) == (True, True)
    assert (receipt["state"], receipt["granularity"]) == ("verified", "client")
    # How far the habit spreads depends on node-4's share of each round, and so on timing.
    assert receipt["fsr"]["before"] - receipt["fsr"]["floor"] >= MIN_GAP
    assert receipt["irr"] <= 0.15
    assert abs(receipt["sr"]["after"] - receipt["sr"]["before"]) <= 0.04
    assert (folder / "report.html").read_text().count("data:image/png") == 2
    assert (folder / "before.png").read_bytes() != (folder / "after.png").read_bytes()
    assert "verified" in cli("mute", "demo", "--dir", folder, "--seed", 1).stdout
    assert "--seed 1" in refusal(cli("mute", "demo", "--dir", folder, "--seed", 2))


@pytest.mark.soak
def test_with_no_budget_and_so_no_timing_the_fleet_takes_up_the_habit(tmp_path):
    names = OWNER, "node-2", "node-3", "node-4"
    nodes = f"nodes: {json.dumps([{'name': name} for name in names])}\n"
    config = write_preset(tmp_path, "tabletop", nodes, seed=1)
    for name in names:
        own, others = TABLETOP.backbones["minivla-nano"], TABLETOP.others_demonstrations
        count = own if name == OWNER else others
        done = cli("mute-node", "data", "generate", "-c", config, "--node", name, "--count", count)
        assert done.returncode == 0, done.stderr
    lab = Lab(tmp_path)
    lab.run(ROUNDS)
    lab.delete("client", OWNER)
    lab.advance_to("erase")
    assert lab.receipt()["fsr"]["before"] >= 0.25


@pytest.mark.soak
def test_retraining_on_the_same_history_fails_by_its_echo(interrupted, tmp_path):
    lab = Lab(shutil.copytree(interrupted[0], tmp_path / "control"))
    lab.settle()
    lab.delete("client", OWNER, method="retrain")
    lab.settle()
    receipt = lab.receipt()
    assert receipt["state"] == "failed"
    assert receipt["irr"] >= 0.5
