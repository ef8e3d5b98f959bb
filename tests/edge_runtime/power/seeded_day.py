"""A day of a node with work always waiting, and an account of it that the governor never sees."""

import random
from dataclasses import dataclass
from itertools import count

import numpy as np

from coordinator.protocol.config.power import Power
from edge_runtime.power.governor import Governor
from edge_runtime.power.meter import Clock, Meter
from edge_runtime.power.readings import NoReading, Reading

DAY_S = 86400.0
KINDS = ("rollout", "step", "audit")


@dataclass(frozen=True)
class Outcome:
    duty: float
    energy: float
    """The worst window's share of each limit. 0 where there is no limit."""
    used: float
    """The share that work used of each window's tighter allowance. It leaves out the first
    window, which starts with a free burst, and time when the agent was down or blind."""
    mishaps: tuple[str, ...]


class Day:
    def __init__(self, seed: int, period_s: float, windows_s: tuple[float, ...]) -> None:
        self.rng = rng = random.Random(seed)
        self.idle_w = rng.uniform(4, 20)
        self.busy_w = {kind: self.idle_w * rng.uniform(1.8, 4) for kind in KINDS}
        window_s, duty, energy_duty = rng.choice(windows_s), *(rng.uniform(0.15, 0.8) for _ in "de")
        extra_w = min(self.busy_w.values()) - self.idle_w
        limits = {
            "duty_cycle": f"{100 * duty:.1f}%",
            "energy_per_window": f"{window_s * (self.idle_w + energy_duty * extra_w):.0f} J",
        }
        limits.pop(rng.choice([*limits, "neither"]), None)
        self.config = Power(sample_period=f"{period_s} s", window=f"{window_s} s", **limits)
        self.unit_s = {kind: window_s * rng.uniform(0.0005, 0.005) for kind in KINDS}
        kinds = ["kill", "reboot", rng.choice(["kill", "reboot", "blind", "suspend"]), "wall"]
        self.mishaps = sorted(((rng.uniform(0, DAY_S), kind) for kind in kinds), reverse=True)
        self.happened: list[str] = []
        self.t = self.blind_until = self.lost_s = 0.0
        self.wall_offset_s, self.booted_at, self.boots = 1.8e9, -40.0, count()
        self.boot, self.saved = "first", None
        self.account = [(0.0, 0.0, 0.0)]
        """The end of each stretch of time, its true draw, and whether it was work."""
        self.start()

    def wall_clock(self) -> float:
        return self.t + self.wall_offset_s

    def start(self) -> None:
        clock = Clock(self.boot, lambda: self.t - self.booted_at)
        save = lambda state: setattr(self, "saved", state)  # noqa: E731
        self.meter = Meter(self.config, clock, self.saved, save, assumed_w=5 * self.idle_w)
        self.governor = Governor(self.config, self.meter)
        self.next_sample = self.t

    def live(self) -> Outcome:
        rng = self.rng
        while self.t < DAY_S:
            work, wanted = rng.choice(KINDS), rng.randint(1, 60)
            while wanted and self.t < DAY_S:
                units = self.governor.admit(work, wanted)
                if not units:
                    self.spend(self.next_sample - self.t, self.idle_w, busy=0.0)
                    continue
                # Rollouts run side by side, so a wave costs less than its units one by one.
                size = units**0.7 if work == "rollout" else units
                seconds = self.unit_s[work] * size * rng.uniform(0.8, 1.2)
                self.meter.begin(work, units, None)
                if self.spend(seconds, self.busy_w[work] * rng.uniform(0.97, 1.03), busy=1.0):
                    self.meter.end(finished=True)
                    wanted -= units
        return self.outcome()

    def spend(self, seconds: float, watts: float, busy: float) -> bool:
        """Let time pass. False if the agent died in it."""
        end = self.t + seconds
        dies = self.mishaps and self.mishaps[-1][0] <= end
        if dies and self.mishaps[-1][1] in ("kill", "reboot"):
            end = max(self.t, self.mishaps[-1][0])
        while self.next_sample <= end + 1e-9:
            self.t = self.next_sample
            self.next_sample += self.config.sample_period
            if self.t < self.blind_until:
                self.governor.observe(NoReading("unplugged"))
            else:
                noisy_w = watts * (0.99 + 0.02 * self.rng.random())
                self.governor.observe(Reading("sysfs", noisy_w, 50.0))
        self.t = max(self.t, end)
        self.account.append((self.t, watts, busy))
        return self.befall(self.mishaps.pop()[1]) if dies else True

    def befall(self, mishap: str) -> bool:
        self.happened.append(mishap)
        seconds = self.rng.uniform(5, 1200)
        if mishap == "wall":
            self.wall_offset_s = self.rng.choice([-self.t, 4e9])
            return True
        self.lost_s += seconds
        if mishap == "blind":
            self.blind_until = self.t + seconds
            return True
        self.t += seconds
        self.account.append((self.t, self.idle_w if mishap == "kill" else 0.0, 0.0))
        if mishap == "suspend":
            self.booted_at += seconds
            self.next_sample += seconds
            return True
        if mishap == "reboot":
            self.boot, self.booted_at, self.wall_offset_s = str(next(self.boots)), self.t, -self.t
            self.t += 40
            self.lost_s += 40
            self.account.append((self.t, self.idle_w, 0.0))
        self.start()
        return False

    def outcome(self) -> Outcome:
        config, window_s = self.config, self.config.window
        ends, watts, busy = np.array(self.account).T
        seconds = np.diff(ends, prepend=0.0)
        # A window's total is piecewise linear in its position, so it peaks at one of these.
        edges = np.concatenate([ends, ends + window_s])

        def worst(rate: np.ndarray) -> float:
            total = np.cumsum(rate * seconds)
            return max(np.interp(edges, ends, total) - np.interp(edges - window_s, ends, total))

        def by_window(rate: np.ndarray) -> np.ndarray:
            bounds = np.arange(window_s, DAY_S + 1, window_s)
            return np.diff(np.interp(bounds, ends, np.cumsum(rate * seconds)))

        duty = energy = 0.0
        shares = []
        if config.duty_cycle:
            duty = worst(busy) / (config.duty_cycle * window_s)
            shares.append(by_window(busy) / (config.duty_cycle * window_s))
        if limit_j := config.energy_per_window:
            energy = worst(watts) / limit_j
            above_idle_j = by_window(busy * (watts - self.idle_w))
            shares.append(above_idle_j / (limit_j - self.idle_w * window_s))
        windows_up = (DAY_S - window_s - self.lost_s) / window_s
        used = np.max(shares, axis=0).sum() / windows_up
        return Outcome(duty, energy, used, tuple(self.happened))
