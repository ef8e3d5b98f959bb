"""Seeded days on a fake clock, judged by an account that the test keeps."""

import time

import pytest
from seeded_day import Day

from edge_runtime.power import governor


def live(monkeypatch, seed, period_s=30.0, windows_s=(3600.0, 5400.0, 7200.0)):
    day = Day(seed, period_s, windows_s)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", day.wall_clock)
        return day.live()


def check(outcome, seed):
    assert {"kill", "reboot", "wall"} <= set(outcome.mishaps), seed
    assert outcome.duty <= 1.01, seed
    assert outcome.energy <= 1.01, seed
    assert outcome.used >= 0.9, seed


@pytest.mark.parametrize(
    "first", [0, 100, *(pytest.param(n, marks=pytest.mark.soak) for n in range(200, 1000, 100))]
)
@pytest.mark.slow
def test_a_hundred_days_keep_to_their_limits_and_use_them(monkeypatch, first):
    for seed in range(first, first + 100):
        check(live(monkeypatch, seed), seed)


@pytest.mark.parametrize("seed", range(1000, 1004))
@pytest.mark.slow
def test_a_day_with_a_short_period_and_window(monkeypatch, seed):
    check(live(monkeypatch, seed, period_s=1.0, windows_s=(900.0,)), seed)


def test_the_account_catches_a_node_that_forgets_on_restart(monkeypatch):
    start = Day.start
    monkeypatch.setattr(Day, "start", lambda day: (setattr(day, "saved", None), start(day)))
    outcomes = [live(monkeypatch, seed) for seed in range(15)]
    assert max(outcome.duty for outcome in outcomes) > 1.01
    assert max(outcome.energy for outcome in outcomes) > 1.01


def test_the_account_catches_a_timid_governor(monkeypatch):
    monkeypatch.setattr(governor, "MARGIN", 100.0)
    assert live(monkeypatch, 0).used < 0.9
