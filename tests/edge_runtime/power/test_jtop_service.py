"""The real jtop service, confined, over made-up sensors."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import confined_jtop
import pytest
from made_up_sysfs import HOTTEST_C, TOTAL_W

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module", params=TOTAL_W)
def run(request, tmp_path_factory):
    if importlib.util.find_spec("jtop") is None:
        pytest.skip("jetson-stats is not installed")
    if os.geteuid() != 0 or not shutil.which("unshare"):
        pytest.skip("confining the jtop service needs root and unshare")
    if subprocess.run([*confined_jtop.UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow new namespaces")
    board, folder = request.param, tmp_path_factory.mktemp("jtop")
    command = [*confined_jtop.UNSHARE, sys.executable, confined_jtop.__file__, folder, board]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return board, json.loads(done.stdout)


@pytest.mark.parametrize("change", ["started", "rail back", "thawed", "restarted"])
def test_jtop_gives_the_boards_total_and_recovers_by_itself(run, change):
    board, seen = run
    status = seen[change]
    assert (status["source"], status["simulated"], status["grant"]) == ("jtop", False, 1)
    assert status["watts"] == pytest.approx(TOTAL_W[board])
    assert status["celsius"] == HOTTEST_C


@pytest.mark.parametrize("change", ["frozen", "killed"])
def test_sysfs_takes_over_within_three_periods(run, change):
    board, seen = run
    status = seen[change]
    assert (status["source"], status["grant"]) == ("sysfs", 1)
    assert status["watts"] == pytest.approx(TOTAL_W[board])
    assert status["periods"] <= 3


def test_a_lost_rail_pauses_within_three_periods(run):
    status = run[1]["rail lost"]
    assert "cannot read the rail" in status["reason"]
    assert (status["watts"], status["grant"]) == (None, 0)
    assert status["periods"] <= 3
