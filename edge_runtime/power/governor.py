"""Deciding how much work may start. The meter is its only clock, and it does no I/O."""

from typing import NamedTuple

from coordinator.protocol.config.power import Power, energy_text
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.power_status import PowerStatus, Prices
from edge_runtime.power.costs import Work
from edge_runtime.power.interlocks import Interlocks
from edge_runtime.power.meter import Meter
from edge_runtime.power.readings import NoReading, Reading

MARGIN = 1.25
"""A unit starts only if this many times its predicted cost is left."""
GRANT_PERIODS = 2
"""A grant of several units is predicted to end within this many sample periods."""
# The rest are shares of an allowance.
METERING_ERROR = 0.02
"""Of the energy, never handed out."""
RESUME = 0.05
"""Must be free again before a node that ran out resumes."""
RESERVE = 0.25
"""Is closed to spare work."""
UNKNOWN = 0.5
"""Must be free for a unit whose cost is unknown."""
ALONE = 0.9
"""Must be free for a unit that may need all of it."""


class RequestSpent(MuteError):
    """A request has used up `energy_per_request`. Resting would not help."""


class _Allowance(NamedTuple):
    """What work may use of one of the window's limits."""

    key: str
    whole: float
    left: float
    idle_w: float | None
    """None for busy time. Of energy, work uses what it draws above this."""

    def text(self, amount: float) -> str:
        amount = max(0.0, amount)
        return f"{amount:.4g} s" if self.idle_w is None else energy_text(amount)


class Governor:
    def __init__(self, config: Power, meter: Meter) -> None:
        self._config, self._meter = config, meter
        self._interlocks = Interlocks(config, meter.hot)
        self._source: str = config.source
        self._asked: Work | None = max(
            (work for work, cost in meter.costs.items() if cost.batches),
            key=lambda work: meter.cost(work).seconds(1),
            default=None,
        )
        self._resting = False
        self._deferred: str | None = None

    def observe(self, result: Reading | NoReading) -> None:
        """Take a sample, or the reason that there is none."""
        meter = self._meter
        meter.sample(result.watts if isinstance(result, Reading) else None)
        self._interlocks.observe(result, meter.now)
        if isinstance(result, Reading):
            self._source = result.source
        if meter.hot != self._interlocks.hot:
            meter.hot = self._interlocks.hot
            meter.save()
        meter.keep()

    def admit(
        self, work: Work, wanted: int, request: int | None = None, spare: bool = False
    ) -> int:
        if wanted <= 0:
            return 0
        self._meter.advance()
        allowances = self._allowances()
        if spare:
            self._deferred = reason = (
                self._over_request(work, request, RESERVE)
                or self._reason(allowances)
                or self._none_spare(work, allowances)
            )
        elif spent := self._over_request(work, request, 0.0):
            raise RequestSpent(f"Work stopped: {spent}. Raise the limit, and restart the node.")
        else:
            self._asked = work
            reason = self._reason(allowances)
        if reason:
            return 0
        return min(wanted, self._grant(work, request, allowances, RESERVE if spare else 0.0))

    def status(self) -> PowerStatus:
        self._meter.advance()
        allowances = self._allowances()
        left = {allowance.key: max(0.0, allowance.left) for allowance in allowances}
        reading = self._interlocks.reading(self._meter.now)
        return PowerStatus(
            source=self._source,
            simulated=self._config.simulated,
            watts=reading.watts if reading else None,
            celsius=reading.celsius if reading else None,
            joules_left=left.get("energy_per_window"),
            busy_seconds_left=left.get("duty_cycle"),
            reason=self._reason(allowances),
            deferred=self._deferred,
        )

    def prices(self, rollouts: int) -> Prices | None:
        """For rollouts in waves of `rollouts`. None until a training step has been timed."""
        meter = self._meter
        meter.advance()
        step, rollout = meter.cost("step"), meter.cost("rollout")
        if not step.batches:
            return None
        limits = [(each, self._rate("step", each)) for each in self._allowances()]
        duties = [each.whole / rate / self._config.window for each, rate in limits]
        return Prices(
            step_s=min(step.recent_unit_s) or max(step.recent_unit_s),
            rollout_s=rollout.seconds(rollouts) / rollouts if rollout.batches else 0.0,
            watts=meter.high_w("step"),
            simulated=self._config.simulated,
            duty=max(1e-6, min([1.0, *duties])),
            spare_s=min((max(0.0, each.left) / rate for each, rate in limits), default=None),
        )

    def _allowances(self) -> list[_Allowance]:
        config, window, idle_w = self._config, self._meter.window, self._meter.idle_w
        allowances = []
        if config.duty_cycle is not None and config.duty_cycle < 1:
            whole = config.duty_cycle * config.window
            allowances.append(_Allowance("duty_cycle", whole, whole - window.busy_s, None))
        if config.energy_per_window is not None and idle_w is not None:
            # The board idles on after the work, so a whole window of that is set aside.
            whole = (config.energy_per_window - idle_w * config.window) * (1 - METERING_ERROR)
            left = whole - max(0.0, window.joules - idle_w * window.metered_s)
            allowances.append(_Allowance("energy_per_window", whole, left, idle_w))
        return allowances

    def _reason(self, allowances: list[_Allowance]) -> str | None:
        """Why the kind of ordinary work last asked for would be refused."""
        idle_w = self._meter.idle_w
        if reason := self._interlocks.reason(self._meter.now):
            return (idle_w and self._config.below_idle(idle_w)) or reason
        if idle_w is None:
            if self._config.energy_per_window is not None:
                return "measuring idle draw"
        elif reason := self._config.below_idle(idle_w):
            return reason
        for allowance in allowances:
            if reason := self._shortfall(allowance):
                self._resting = True
                return reason
        self._resting = False
        return None

    def _shortfall(self, allowance: _Allowance) -> str | None:
        work, whole = self._asked, allowance.whole
        need = self._need(work, allowance)
        if work and need >= ALONE * whole:
            # One slow unit may be a warm-up, so it takes two in a row to rule the work out.
            cost = self._meter.cost(work)
            unit = min(cost.recent_unit_s) * self._rate(work, allowance)
            if unit > whole and (cost.high_w or allowance.idle_w is None):
                return (
                    f"one {work} takes {allowance.text(unit)}, and {allowance.key} leaves work "
                    f"{allowance.text(whole)} a window; raise the limit or lengthen the window"
                )
        if self._resting:
            two_units = 2 * need / MARGIN
            need = max(need, min(two_units, UNKNOWN * whole), RESUME * whole)
        if allowance.left >= need:
            return None
        return (
            f"{allowance.key} is used up: {allowance.text(allowance.left)} of "
            f"{allowance.text(whole)} left in the window"
        )

    def _none_spare(self, work: Work, allowances: list[_Allowance]) -> str | None:
        for allowance in allowances:
            kept = RESERVE * allowance.whole
            if allowance.left - kept < self._need(work, allowance):
                return (
                    f"{allowance.key} has no spare {work}: {allowance.text(allowance.left)} "
                    f"left, of which {allowance.text(kept)} is kept for ordinary work"
                )
        return None

    def _over_request(self, work: Work, request: int | None, reserve: float) -> str | None:
        limit, meter = self._config.energy_per_request, self._meter
        if limit is None or request is None:
            return None
        # A kind of work never seen is taken to cost as much as the dearest that has been.
        kinds = [work] if meter.cost(work).batches else list(meter.costs)
        unit_j = max(
            (meter.cost(k).seconds(1) * meter.high_w(k) for k in kinds if meter.cost(k).batches),
            default=0.0,
        )
        spent = meter.request_j.get(request, 0.0)
        if spent + MARGIN * unit_j < (1 - reserve) * limit:
            return None
        kept = f", {energy_text(reserve * limit)} is kept for erasure and audit" if reserve else ""
        return (
            f"request {request} has used {energy_text(spent)} of its energy_per_request of "
            f"{energy_text(limit)}{kept}, and one more {work} may take "
            f"{energy_text(MARGIN * unit_j)}"
        )

    def _need(self, work: Work | None, allowance: _Allowance) -> float:
        """What must be left for one unit to start."""
        if work is None:
            return RESUME * allowance.whole
        cost = self._meter.cost(work)
        if not cost.batches:
            return UNKNOWN * allowance.whole
        return min(MARGIN * cost.seconds(1) * self._rate(work, allowance), ALONE * allowance.whole)

    def _rate(self, work: Work, allowance: _Allowance) -> float:
        """How much of the allowance a second of `work` uses."""
        if allowance.idle_w is None:
            return 1.0
        return max(self._meter.high_w(work) - allowance.idle_w, 0.01 * allowance.idle_w)

    def _grant(
        self, work: Work, request: int | None, allowances: list[_Allowance], reserve: float
    ) -> int:
        """At most half of what is left, so that a batch may run twice as long as predicted."""
        seconds = GRANT_PERIODS * self._config.sample_period
        for allowance in allowances:
            free = allowance.left - reserve * allowance.whole
            seconds = min(seconds, free / self._rate(work, allowance) / 2)
        if (limit := self._config.energy_per_request) is not None and request is not None:
            free = (1 - reserve) * limit - self._meter.request_j.get(request, 0.0)
            seconds = min(seconds, free / self._meter.high_w(work) / 2)
        return max(1, self._meter.cost(work).units_within(seconds))
