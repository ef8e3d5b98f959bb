"""The account of what a node has spent. It has no clock, sensor or file of its own."""

from collections.abc import Callable
from typing import NamedTuple

from coordinator.protocol.config.power import Power
from edge_runtime.power.costs import Cost, Work
from edge_runtime.power.state import Lease, State
from edge_runtime.power.window import Window

IDLE_SAMPLES_NEEDED = 3
SETTLE_PERIODS = 1.0
"""Sensors lag, so a sample this soon after work says nothing of idle draw."""
_UNKNOWN = Cost()


class Clock(NamedTuple):
    """Seconds since boot, and a name for that boot. The wall clock is never asked."""

    boot: str
    uptime_s: Callable[[], float]


class _Job(NamedTuple):
    work: Work
    units: int
    request: int | None
    began: float


class Meter:
    """A unit can be far shorter than a sample period. So time spent on a kind of work is booked
    at the last sample taken during that kind, and time at rest at the last sample taken at rest.
    """

    def __init__(
        self,
        config: Power,
        clock: Clock,
        saved: State | None,
        save: Callable[[State], None],
        assumed_w: float,
        idle_w: float | None = None,
    ) -> None:
        uptime_s = clock.uptime_s()
        saved = saved or State(clock.boot, uptime_s, now=0.0)
        # How long the board was off is unknown, so that time frees no budget.
        same_boot = saved.boot == clock.boot and uptime_s >= saved.uptime_s
        away_s = uptime_s - saved.uptime_s if same_boot else uptime_s
        self._config, self._clock, self._save, self._assumed_w = config, clock, save, assumed_w
        self.now = saved.now + away_s
        self._offset_s = self.now - uptime_s
        self.window = Window(config.window, saved.slots)
        # A restart gives work that was ruled out as too large another try.
        self.costs = {w: cost._replace(recent_unit_s=(0.0, 0.0)) for w, cost in saved.costs.items()}
        self.request_j = dict(saved.request_j)
        self.hot = saved.hot
        self._idle_w, self._idle_samples = saved.idle_w, saved.idle_samples
        self._given_idle_w = idle_w
        self._rest_w: float | None = None
        self._job: _Job | None = None
        self._worked_at = -float("inf")
        self._lease: Lease | None = None
        self._saved_at = self.now
        self._lease_s = max(4 * config.sample_period, min(10.0, config.window / 200))
        if lease := saved.lease:
            seconds = min(lease.seconds, away_s) if same_boot else lease.seconds
            above_idle_j = seconds * max(0.0, lease.watts - (self.idle_w or 0.0))
            self.window.add(saved.now + (seconds if same_boot else 0.0), above_idle_j, 0.0, seconds)
            self._charge(lease.request, seconds * lease.watts)
        self.window.slide(self.now)

    @property
    def working(self) -> bool:
        return self._job is not None

    @property
    def idle_w(self) -> float | None:
        """The mean draw at rest, raised a little while it rests on few samples."""
        if self._given_idle_w is not None or self._idle_samples < IDLE_SAMPLES_NEEDED:
            return self._given_idle_w
        return self._idle_w * (1 + 0.05 / self._idle_samples)

    def cost(self, work: Work) -> Cost:
        return self.costs.get(work, _UNKNOWN)

    def high_w(self, work: Work) -> float:
        return self.cost(work).high_w or self._assumed_w

    def advance(self) -> None:
        """Book the time since the last call."""
        now = self._clock.uptime_s() + self._offset_s
        seconds = now - self.now
        if seconds <= 0:
            return
        self.now = now
        if job := self._job:
            joules = seconds * (self.cost(job.work).last_w or self._assumed_w)
            self.window.add(now, joules, seconds, seconds)
            self._charge(job.request, joules)
            self._worked_at = now
        elif self._rest_w is not None:
            self.window.add(now, seconds * self._rest_w, seconds, 0.0)
        self.window.slide(now)

    def sample(self, watts: float | None) -> None:
        """With None, rest goes unmetered, and counts as idle draw."""
        if watts is None or not self._job:
            self._rest_w = watts
        else:
            self.costs[self._job.work] = self.cost(self._job.work).sampled(watts)
        self.advance()
        settled = self.now - self._worked_at >= SETTLE_PERIODS * self._config.sample_period
        if watts is not None and settled:
            self._idle_samples += 1
            memory = min(self._idle_samples, self._config.window / self._config.sample_period)
            self._idle_w += (watts - self._idle_w) / memory

    def begin(self, work: Work, units: int, request: int | None) -> None:
        if self._job:
            raise RuntimeError(f"{work} work began inside {self._job.work} work.")
        self.advance()
        job = _Job(work, units, request, self.now)
        self._cover(job)
        self._job = job

    def end(self, finished: bool) -> None:
        """Work that was cut short is booked, but says nothing of what a unit costs."""
        self.advance()
        job, self._job = self._job, None
        if job and finished and job.units > 0:
            self.costs[job.work] = self.cost(job.work).timed(job.units, self.now - job.began)

    def keep(self) -> None:
        """Save if it is time to. Call it every sample period."""
        if self._job:
            self._cover(self._job)
        elif self.now - self._saved_at >= (1 if self._lease else 6) * self._lease_s:
            self.save()

    def save(self) -> None:
        self._write(self._lease_for(self._job) if self._job else None)

    def _cover(self, job: _Job) -> None:
        """See that a saved lease covers `job` until the next sample, even a late one."""
        lease, needed = self._lease, self._lease_for(job)
        if (
            lease is None
            or lease.request != job.request
            or lease.watts < needed.watts * 0.98
            or self._saved_at + lease.seconds < self.now + 2 * self._config.sample_period
        ):
            self._write(needed)

    def _lease_for(self, job: _Job) -> Lease:
        return Lease(self._lease_s, self.high_w(job.work), job.request)

    def _write(self, lease: Lease | None) -> None:
        self._save(
            State(
                boot=self._clock.boot,
                uptime_s=self.now - self._offset_s,
                now=self.now,
                slots=tuple(self.window.slots),
                costs=dict(self.costs),
                request_j=dict(self.request_j),
                idle_w=self._idle_w,
                idle_samples=self._idle_samples,
                hot=self.hot,
                lease=lease,
            )
        )
        self._lease, self._saved_at = lease, self.now

    def _charge(self, request: int | None, joules: float) -> None:
        if request is not None:
            self.request_j[request] = self.request_j.get(request, 0.0) + joules
