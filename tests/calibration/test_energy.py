import time
from datetime import datetime, timedelta

import pytest

from calibration.energy import measure, summarise_log
from calibration.power_overhead import power_overhead
from coordinator.protocol.config.power import Power
from coordinator.protocol.errors import MuteError

HEAD = "RAM 519/7607MB (lfb 61x4MB) SWAP 0/3803MB (cached 0MB) CPU [2%@1728,off] GR3D_FREQ 0%"
NANO = f"{HEAD} cpu@48.9C tj@49.5C VDD_IN 6000mW/5971mW VDD_SOC 2000mW/2308mW"
AGX = (
    f"{HEAD} CV0@-256C CPU@51C VDD_GPU_SOC 20000mW/1mW VDD_CPU_CV 0mW/0mW "
    "VIN_SYS_5V0 7000mW/1mW NC 0mW/0mW VDDQ_VDD2_1V8AO 2500mW/1mW"
)
THOR = f"{HEAD} tj@40C VDD_GPU 9mW/9mW/9mW VIN_SYS_5V0 9mW/9mW/9mW VIN 71500mW/1mW/90000mW"
SIMULATED = Power(source="simulated", sample_period="0.05 s")


@pytest.fixture
def summarise(tmp_path):
    def summarise(lines, interval_s=None, **how):
        (tmp_path / "a.log").write_text("\n".join(lines), **how)
        return summarise_log(tmp_path / "a.log", interval_s)

    return summarise


def stamped(line, offsets_s, start=datetime(2026, 12, 31, 23, 59, 55)):
    return [f"{start + timedelta(seconds=s):%m-%d-%Y %H:%M:%S} {line}" for s in offsets_s]


@pytest.mark.parametrize(
    ("line", "watts", "celsius"),
    [(NANO, 6, 49.5), (NANO.replace("mW", ""), 6, 49.5), (AGX, 27, 51), (THOR, 71.5, 40)],
)
def test_each_boards_total(summarise, line, watts, celsius):
    summary = summarise([line] * 4, 0.5)
    assert (summary["samples"], summary["skipped"], summary["peak_c"]) == (4, 0, celsius)
    assert (summary["mean_w"], summary["peak_w"], summary["joules"]) == (watts, watts, 2 * watts)


@pytest.mark.parametrize("interval_s", [0.11, 1.0, 1.02, 5.0])
def test_stamps_time_a_log_whatever_interval_was_asked_for(summarise, interval_s):
    summary = summarise(stamped(NANO, [0.7 + interval_s * n for n in range(200)]), 0.1)
    assert summary["timed_by"] == "stamps"
    assert summary["joules"] == pytest.approx(6 * 200 * interval_s, rel=0.01)
    assert summary["rails"]["VDD_SOC"]["mean_w"] == pytest.approx(2)


def test_slower_sampling_under_load_does_not_lower_the_mean(summarise):
    idle = stamped(NANO, [n / 10 for n in range(500)])
    busy = stamped(NANO.replace("6000", "18000"), [50 + n / 2 for n in range(100)])
    assert summarise(idle + busy)["mean_w"] == pytest.approx(12, rel=0.01)


def test_gaps_and_clock_jumps_are_counted_and_add_no_energy(summarise):
    lines = stamped(NANO, [*range(10), *range(3600, 3610)])
    summary = summarise(lines + stamped(NANO, range(10), datetime(1970, 1, 1)))
    assert (summary["joules"], summary["gaps"]) == (180, 2)


@pytest.mark.parametrize("line", [NANO, AGX])
def test_a_line_cut_anywhere_is_skipped_and_counted(summarise, line):
    cut = [line[:end] for end in range(1, len(line))]
    summary = summarise([line] * 100 + cut, 1.0)
    assert (summary["samples"], summary["skipped"]) == (100, len(cut))


def test_a_terminal_capture_saved_on_windows(summarise):
    lines = ["$ sudo tegrastats", f"\x1b[0m{NANO}  ", "", NANO[:90] + NANO, NANO[60:], NANO + "^C"]
    summary = summarise(lines, 1.0, encoding="utf-8-sig", newline="\r\n")
    assert (summary["samples"], summary["skipped"], summary["joules"]) == (2, 3, 12)


@pytest.mark.parametrize(
    ("lines", "interval_s", "message"),
    [
        ([], 1, "no power rails"),
        ([HEAD], 1, "no power rails"),
        ([THOR.split(" VIN ")[0]], 1, "VDD_GPU, VIN_SYS_5V0, which give no supported board's"),
        ([NANO, AGX], 1, "different boards"),
        ([NANO.replace("6000", "0")], 1, "0 W"),
        ([NANO] * 9, None, "--interval"),
        (stamped(NANO, [0, 0.5, 1]), None, "--interval"),
        ([NANO], 0, "above 0"),
        ([NANO], float("nan"), "above 0"),
    ],
)
def test_unusable_logs_say_why(summarise, lines, interval_s, message):
    with pytest.raises(MuteError, match=message):
        summarise(lines, interval_s)


def test_a_missing_log(tmp_path):
    with pytest.raises(MuteError, match="no tegrastats log"):
        summarise_log(tmp_path / "a.log")


def two_steps():
    time.sleep(0.02)
    return 2


def test_measuring_finds_the_draws_and_suggests_limits_that_validate(tmp_path):
    result = measure(SIMULATED, None, tmp_path, {"step": two_steps}, 0.3)
    step = result["work"]["step"]
    assert (result["simulated"], result["idle_w"], step["mean_w"]) == (True, 5, 15)
    assert step["joules_per_unit"] >= 0.15
    assert step["joules_above_idle_per_unit"] == pytest.approx(step["joules_per_unit"] * 2 / 3)
    suggested = Power(source="simulated", **result["suggested"])
    assert (suggested.energy_per_window, suggested.max_power) == (9001, 18)


def test_measuring_refuses_what_it_cannot_measure(tmp_path):
    with pytest.raises(MuteError, match=r"at least 0\.2 s"):
        measure(SIMULATED, None, tmp_path, {}, 0.1)
    with pytest.raises(MuteError, match="No audit was done"):
        measure(SIMULATED, None, tmp_path, {"audit": lambda: 0 * two_steps()}, 0.2)
    hot = Power(source="simulated", sample_period="0.05 s", pause_temperature="45.1 C")
    with pytest.raises(MuteError, match="Let it cool"):
        measure(hot, None, tmp_path, {"step": two_steps}, 0.5)


def test_the_overhead_benchmark_runs_work(tmp_path):
    result = power_overhead(Power(source="simulated"), None, tmp_path, 0.2)
    assert result["steps"] > 0
    assert result["simulated"]
