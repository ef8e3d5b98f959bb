"""What stops all work whatever the budget: bad telemetry, heat and the power ceiling."""

from coordinator.protocol.config.power import Power
from edge_runtime.power.readings import NoReading, Reading

STALE_PERIODS = 3
CEILING_REST_PERIODS = 10


class Interlocks:
    def __init__(self, config: Power, hot: bool) -> None:
        self._config, self._band = config, config.thermal_band
        self.hot = hot and self._band is not None
        self._last: Reading | NoReading = NoReading("no sample yet")
        self._at = 0.0
        self._excess_w = self._rest_s = 0.0
        self._rest_until = -float("inf")

    def observe(self, result: Reading | NoReading, now: float) -> None:
        self._last, self._at = result, now
        if isinstance(result, NoReading):
            return
        if self._band and result.celsius is not None:
            resume, pause = self._band
            self.hot = result.celsius > resume if self.hot else result.celsius >= pause
        if self._config.max_power is not None and result.watts > self._config.max_power:
            self._trip(result.watts, now)

    def reading(self, now: float) -> Reading | None:
        """The last one, while it is fresh."""
        fresh = now - self._at <= STALE_PERIODS * self._config.sample_period
        return self._last if fresh and isinstance(self._last, Reading) else None

    def reason(self, now: float) -> str | None:
        if isinstance(self._last, NoReading):
            return f"no telemetry ({self._last})"
        if self.reading(now) is None:
            return f"telemetry is stale: the last sample is {now - self._at:.1f} s old"
        if self._band:
            if self._last.celsius is None:
                return "no telemetry (cannot read the CPU or junction temperature)"
            if self.hot:
                return (
                    f"too hot: {self._last.celsius:.1f} C; work pauses at {self._band[1]:g} C "
                    f"and resumes at {self._band[0]:g} C"
                )
        if now < self._rest_until:
            return (
                f"drew {self._excess_w:.1f} W, above max_power ({self._config.max_power:g} W); "
                f"resting for {self._rest_s:g} s"
            )
        return None

    def _trip(self, watts: float, now: float) -> None:
        """Rest twice as long if work breaks the ceiling again soon after the last rest."""
        if now >= self._rest_until + self._rest_s:
            self._rest_s = CEILING_REST_PERIODS * self._config.sample_period
        elif now >= self._rest_until:
            self._rest_s = min(2 * self._rest_s, self._config.window)
        self._excess_w, self._rest_until = watts, now + self._rest_s
