"""The governor on a fake clock, with a board that idles at 5 W and works at 15 W."""

from itertools import pairwise

import pytest

from coordinator.protocol.config.power import Power
from edge_runtime.power.governor import Governor, RequestSpent
from edge_runtime.power.meter import Clock, Meter
from edge_runtime.power.readings import NoReading, Reading
from edge_runtime.power.state import load_state, save_state


class Bench:
    def __init__(self, **limits):
        self.config = Power(**{"window": "100 s", "sample_period": "1 s"} | limits)
        self.ms, self.celsius, self.busy_w, self.saved = 0, 50.0, 15.0, None
        self.start()

    def start(self, boot="first", rest_s=3):
        clock = Clock(boot, lambda: self.ms / 1000)
        self.meter = Meter(self.config, clock, self.saved, self.save, assumed_w=25.0)
        self.governor = Governor(self.config, self.meter)
        self.admit, self.status = self.governor.admit, self.governor.status
        self.wait(rest_s)

    def save(self, state):
        self.saved = state

    def wait(self, seconds):
        end = self.ms + round(1000 * seconds)
        for tick in range(self.ms // 1000 * 1000 + 1000, end + 1, 1000):
            self.ms = tick
            watts = self.busy_w if self.meter.working else 5.0
            self.governor.observe(Reading("sysfs", watts, self.celsius))
        self.ms = end

    def do(self, seconds, work="step", units=1, request=None):
        self.meter.begin(work, units, request)
        self.wait(seconds)
        self.meter.end(finished=True)

    def exhaust(self, unit_s=1.0, work="step", request=None, spare=False):
        done = 0
        while self.admit(work, 1, request, spare):
            self.do(unit_s, work, request=request)
            done += 1
            assert done < 10_000
        return done


def test_grants_start_at_one_and_end_within_two_periods():
    bench = Bench()
    assert (bench.admit("step", 0), bench.admit("step", 500)) == (0, 1)
    bench.do(0.125)
    assert (bench.admit("step", 500), bench.admit("step", 3)) == (16, 3)
    assert bench.admit("rollout", 500) == 1


def test_a_small_wave_is_not_priced_as_a_share_of_a_large_one():
    bench = Bench(duty_cycle="10%")
    bench.do(8.0, "rollout", units=128)
    assert bench.status().busy_seconds_left == pytest.approx(2)
    assert bench.admit("rollout", 4) == 0


def test_work_that_slows_down_is_repriced_at_every_size():
    bench = Bench()
    bench.do(0.125)
    bench.do(8.0, units=16)
    assert bench.admit("step", 500) == 4


def test_interrupted_work_is_booked_but_teaches_nothing():
    bench = Bench(duty_cycle="50%")
    bench.meter.begin("step", 1000, 7)
    bench.wait(2)
    bench.meter.end(finished=False)
    assert bench.meter.request_j[7] == pytest.approx(30)
    assert bench.admit("step", 500) == 1


def test_units_shorter_than_a_period_are_booked_at_their_own_draw():
    bench = Bench()
    bench.do(1.0)
    for _ in range(10):
        bench.wait(1.25)
        bench.do(0.5, request=1)
        bench.wait(0.25)
    assert bench.meter.request_j[1] == pytest.approx(10 * 0.5 * 15)


@pytest.mark.parametrize("limit", [{"duty_cycle": "20%"}, {"energy_per_window": "700 J"}])
def test_a_spent_window_gives_a_reason_that_clears_by_itself(limit):
    bench = Bench(**limit)
    assert 17 <= bench.exhaust() <= 20
    assert f"{next(iter(limit))} is used up" in bench.status().reason
    reasons = []
    for _ in range(200):
        bench.wait(0.5)
        reasons.append(bench.status().reason is not None)
    assert sum(a != b for a, b in pairwise(reasons)) == 1
    assert not reasons[-1]


def test_a_node_does_not_resume_for_one_unit():
    bench = Bench(duty_cycle="50%")
    while bench.admit("step", 1):
        bench.do(0.1)
        bench.wait(0.05)
    while bench.status().reason:
        bench.wait(0.05)
    assert bench.status().busy_seconds_left >= 2.5


def test_spare_work_leaves_a_quarter_and_does_not_rest_the_node():
    bench = Bench(duty_cycle="40%")
    assert bench.exhaust(work="rollout", spare=True) == 29
    status = bench.status()
    assert status.reason is None
    assert "kept for ordinary work" in status.deferred
    assert bench.exhaust(work="rollout") == 10
    bench.wait(100)
    assert bench.admit("rollout", 1, spare=True) == 1
    assert bench.status().deferred is None


def test_a_request_never_overspends_and_keeps_some_for_its_audit():
    bench = Bench(energy_per_request="200 J")
    bench.exhaust(work="rollout", request=1, spare=True)
    assert 120 <= bench.meter.request_j[1] <= 150
    assert "kept for erasure and audit" in bench.status().deferred
    with pytest.raises(RequestSpent, match=r"request 1 has used 195 J of its .* 200 J"):
        bench.exhaust(work="audit", request=1)
    assert bench.status().reason is None
    assert bench.admit("audit", 1, request=2) == 1


def test_a_budget_below_measured_idle_is_refused_with_the_numbers():
    bench = Bench(energy_per_window="400 J")
    bench.wait(1000)
    assert bench.admit("step", 1) == 0
    assert "400 J, and idling at 5.00 W for 100 s already takes 500 J" in bench.status().reason


def test_idle_draw_is_measured_before_the_first_work():
    bench = Bench(energy_per_window="900 J")
    bench.saved = None
    bench.start(rest_s=1)
    assert (bench.admit("step", 1), bench.status().reason) == (0, "measuring idle draw")
    assert bench.status().joules_left is None


def test_one_slow_warm_up_is_forgiven_and_a_unit_that_never_fits_is_not():
    bench = Bench(duty_cycle="10%")
    bench.do(30)
    bench.wait(101)
    assert bench.exhaust(0.5) >= 18

    bench = Bench(duty_cycle="10%")
    for _ in range(2):
        assert bench.exhaust(30) == 1
        bench.wait(101)
    assert bench.admit("step", 1) == 0
    assert "one step takes 30 s, and duty_cycle leaves work 10 s" in bench.status().reason
    bench.start()
    assert bench.admit("step", 1) == 1


def test_temperature_has_hysteresis_that_survives_a_restart():
    bench = Bench(pause_temperature="80 C", resume_temperature="70 C")
    for bench.celsius, grant in [(79, 1), (80, 0), (75, 0), (70, 1), (79, 1), (85, 0), (75, 0)]:
        bench.wait(1)
        assert bench.admit("step", 1) == grant
    bench.start()
    assert "too hot: 75.0 C" in bench.status().reason


def test_no_temperature_pauses_only_a_node_with_a_thermal_limit():
    for limits, grant in [({}, 1), ({"pause_temperature": "80 C"}, 0)]:
        bench = Bench(**limits)
        bench.celsius = None
        bench.wait(1)
        assert bench.admit("step", 1) == grant


def test_rests_double_while_work_keeps_breaking_the_ceiling():
    bench = Bench(max_power="12 W")
    rests = []
    for _ in range(5):
        assert bench.exhaust() == 1
        assert "drew 15.0 W, above max_power (12 W)" in bench.status().reason
        began = bench.ms
        while bench.status().reason:
            bench.wait(1)
        rests.append((bench.ms - began) // 1000)
    assert rests == [10, 20, 40, 80, 100]


def test_stale_or_missing_telemetry_pauses_and_is_never_zero_watts():
    bench = Bench()
    bench.ms += 3100
    assert "stale" in bench.status().reason
    assert (bench.status().watts, bench.admit("step", 1)) == (None, 0)
    bench.do(1)
    bench.governor.observe(NoReading("unplugged"))
    assert bench.status().reason == "no telemetry (unplugged)"
    bench.meter.begin("step", 1, 1)
    bench.ms += 2000
    bench.governor.observe(NoReading("unplugged"))
    assert bench.meter.request_j[1] == pytest.approx(30)


@pytest.mark.parametrize("boot", ["first", "second"])
@pytest.mark.parametrize("worked_s", [0.3, 2.9, 7.7, 20.0])
def test_a_kill_in_mid_work_loses_nothing(tmp_path, boot, worked_s):
    bench = Bench(duty_cycle="50%")
    bench.do(1.0)
    bench.meter.begin("step", 100, 4)
    bench.wait(worked_s)
    save_state(tmp_path / "power.json", bench.saved)
    assert load_state(tmp_path / "power.json") == bench.saved
    bench.ms = bench.ms + 500 if boot == "first" else 500
    bench.start(boot, rest_s=0)
    assert worked_s <= 49 - bench.status().busy_seconds_left <= worked_s + 4
    assert 15 * worked_s <= bench.meter.request_j[4] <= 15 * (worked_s + 4)
    assert bench.meter.cost("step").high_w == 15
