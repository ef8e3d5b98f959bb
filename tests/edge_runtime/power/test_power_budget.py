"""`Budget` on the real clock, with a simulated board."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from coordinator.protocol.config.power import Power
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.power_status import PowerStatus
from edge_runtime.power.budget import Budget

CONFIG = Power(source="simulated", window="1 h", duty_cycle="50%", energy_per_window="10 Wh")
KILLED = """
import os, pathlib, signal, sys, time
from coordinator.protocol.config.power import Power
from edge_runtime.power.budget import Budget

assert not {"torch", "jtop"} & set(sys.modules)
folder = pathlib.Path(sys.argv[2])
with Budget(Power.model_validate_json(sys.argv[1]), None, folder, folder) as budget:
    with budget.doing("audit", 1, request=3):
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_work_is_booked_labelled_and_remembered(tmp_path):
    budget = Budget(CONFIG, None, tmp_path, tmp_path)
    assert budget.admit("step", 5) == 0
    with budget:
        assert budget.admit("step", 5) == 1
        with budget.doing("step", 1, request=9):
            time.sleep(0.05)
        status, joules = budget.status(), budget.joules(9)
    assert budget.admit("step", 5) == 0
    assert (status.source, status.simulated, status.reason) == ("simulated", True, None)
    assert PowerStatus.model_validate_json(status.model_dump_json()) == status
    assert 0.75 <= joules == pytest.approx(15 * (1800 - status.busy_seconds_left))
    with Budget(CONFIG, None, tmp_path, tmp_path) as again:
        assert (again.joules(9), again.joules(10)) == (joules, 0)
        assert again.status().joules_left == pytest.approx(status.joules_left)
        assert again.admit("step", 5) > 1


@pytest.mark.parametrize("wall_clock", [0.0, 4e9])
def test_spent_budget_survives_sigkill_and_a_jump_of_the_wall_clock(
    tmp_path, monkeypatch, wall_clock
):
    agent = subprocess.run([sys.executable, "-c", KILLED, CONFIG.model_dump_json(), tmp_path])
    assert agent.returncode == -9
    monkeypatch.setattr(time, "time", lambda: wall_clock)
    with Budget(CONFIG, None, tmp_path, tmp_path) as budget:
        assert budget.joules(3) >= 7.5
        assert 1790 <= budget.status().busy_seconds_left <= 1799.5


def test_threads_take_turns(tmp_path):
    def work(request):
        for _ in range(5):
            with budget.doing("step", budget.admit("step", 1), request):
                time.sleep(0.01)

    with Budget(CONFIG, None, tmp_path, tmp_path) as budget, ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
        busy_s = 1800 - budget.status().busy_seconds_left
        assert sum(map(budget.joules, range(3))) == pytest.approx(15 * busy_s)


def test_work_does_not_start_if_it_cannot_be_recorded(tmp_path):
    with Budget(CONFIG, None, tmp_path, tmp_path) as budget:
        (tmp_path / "power-simulated.draft").mkdir()
        with pytest.raises(IsADirectoryError), budget.doing("step", 1):
            pytest.fail("The work started.")
        (tmp_path / "power-simulated.draft").rmdir()


def test_simulated_joules_do_not_reach_a_real_board(tmp_path):
    with Budget(CONFIG, None, tmp_path, tmp_path) as budget, budget.doing("step", 1, request=1):
        time.sleep(0.01)
    assert Budget(Power(source="sysfs"), "orin-nano", tmp_path, tmp_path).joules(1) == 0
    with pytest.raises(MuteError, match="a real board"):
        Budget(CONFIG, "orin-nano", tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "damaged"), ('{"format":1,"state":{}}', "damaged"), ('{"format":2}', "Upgrade")],
)
def test_unreadable_state_is_not_a_fresh_budget(tmp_path, content, message):
    (tmp_path / "power-simulated.json").write_text(content)
    with pytest.raises(MuteError, match=message):
        Budget(CONFIG, None, tmp_path, tmp_path)
