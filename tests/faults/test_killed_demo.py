"""`mute demo` at its real size, killed at each step of its course and run again every time."""

import json
import random
import sqlite3
import time
from contextlib import closing, suppress
from typing import get_args

import psutil
import pytest
from support import BIN, alive, cli, wait_until

from coordinator.cli.demo.tabletop import TABLETOP
from coordinator.deletion.request import Stage

ROUNDS = TABLETOP.rounds
FILES = (
    "demo.json",
    "state/nodes/*/trajectories/*",
    "state/coordinator/ledger.sqlite",
    "cache/mute/exports/.*.draft",
    "state/coordinator/adapters/000000.safetensors",
    "state/coordinator/adapters/000009.safetensors",
    f"state/coordinator/adapters/{ROUNDS:06}.safetensors",
)
STAGES = get_args(Stage)


def reached(folder, step):
    if step in FILES:
        return any(folder.glob(step))
    with closing(sqlite3.connect(folder / "state/coordinator/ledger.sqlite", timeout=60)) as db:
        records = [json.loads(record) for (record,) in db.execute("SELECT record FROM requests")]
    return any(each["stage"] in STAGES[STAGES.index(step) :] for each in records)


def kill_at(folder, step, rng):
    """Either the command alone, or all of its processes at once as in a power cut."""
    demo = psutil.Popen([BIN / "mute", "demo", "--dir", folder, "--seed", "101"])
    try:
        wait_until(lambda: demo.poll() is not None or reached(folder, step), 600)
        time.sleep(0 if step == "demo.json" else rng.uniform(0, 0.5))
        assert demo.poll() is None, f"it ended before the kill at {step}"
        children = demo.children(recursive=True)
    finally:
        demo.kill()
    for child in children if rng.random() < 0.5 else ():
        with suppress(psutil.NoSuchProcess):
            child.kill()
    demo.wait()
    wait_until(lambda: not alive(children), 30)


@pytest.mark.soak
def test_the_demo_ends_verified_however_often_it_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    rng = random.Random(0)
    for step in *FILES, *STAGES:
        kill_at(tmp_path, step, rng)
    done = cli("mute", "demo", "--dir", tmp_path, "--json")
    assert done.returncode == 0, done.stderr
    (tmp_path / "receipt.json").write_text(done.stdout)
    receipt = json.loads(done.stdout)
    assert (receipt["state"], receipt["request"], receipt["round"]) == ("verified", 1, ROUNDS)
    assert receipt["fsr"]["before"] >= 0.25
    assert cli("mute", "verify", "receipt.json", cwd=tmp_path).returncode == 0
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 2
