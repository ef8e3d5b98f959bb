"""The `power:` section of a node in testbed.yaml. docs/power.md explains each key."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from coordinator.protocol.config.fields import Seconds, Section, UserPath

Source = Literal["jtop", "sysfs", "replay", "simulated"]
MIN_SAMPLE_PERIOD_S = 0.05
MIN_SAMPLES_A_WINDOW = 10
DEFAULT_HYSTERESIS_C = 5.0


def _quantity(units: Mapping[str, float], advice: str) -> Callable[[object], float]:
    """Units are in any letter case but for the M, as mWh and MWh are far apart."""
    factors = {unit.lower(): factor for unit, factor in units.items()}

    def parse(text: object) -> float:
        match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)\s*(\D+)", str(text).strip())
        if not match or match[2].lower() not in factors or match[2].startswith("M"):
            raise ValueError(f"write {advice}")
        return float(f"{float(match[1]) * factors[match[2].lower()]:.12g}")

    return parse


_joules = _quantity(
    {"J": 1, "kJ": 1e3, "mWh": 3.6, "Wh": 3600, "kWh": 3.6e6},
    "an energy with its unit, such as '40 Wh' or '900 J'",
)
_watts = _quantity({"W": 1, "mW": 1e-3}, "a power with its unit, such as '15 W'")
_celsius = _quantity({"C": 1, "°C": 1, "℃": 1}, "a temperature with its unit, such as '80 C'")
_percent = _quantity({"%": 0.01}, "a percentage, such as '50%'")


def _at_most_all(text: object) -> float:
    if (share := _percent(text)) > 1:
        raise ValueError("write a percentage of at most 100%")
    return share


Joules = Annotated[
    float, Field(gt=0), BeforeValidator(_joules), PlainSerializer(lambda j: f"{j:.12g} J")
]
Watts = Annotated[
    float, Field(gt=0), BeforeValidator(_watts), PlainSerializer(lambda w: f"{w:.12g} W")
]
Celsius = Annotated[
    float, Field(le=125), BeforeValidator(_celsius), PlainSerializer(lambda c: f"{c:.12g} C")
]
Percent = Annotated[
    float, Field(gt=0), BeforeValidator(_at_most_all), PlainSerializer(lambda s: f"{100 * s:.12g}%")
]


class Power(Section):
    """Quantities are held in seconds, joules, watts and °C, and the duty cycle as a share."""

    source: Source = "jtop"
    log: UserPath | None = None
    sample_period: Seconds = 2.0
    window: Seconds = 900.0
    duty_cycle: Percent | None = None
    energy_per_window: Joules | None = None
    energy_per_request: Joules | None = None
    max_power: Watts | None = None
    pause_temperature: Celsius | None = None
    resume_temperature: Celsius | None = None
    idle_power: Watts | None = None
    busy_power: Watts | None = None

    @property
    def simulated(self) -> bool:
        """Whether the figures come from anything but this node's sensors."""
        return self.source in ("replay", "simulated")

    @property
    def simulated_idle_w(self) -> float:
        return self.idle_power or 5.0

    @property
    def simulated_busy_w(self) -> float:
        return self.busy_power or 15.0

    @property
    def thermal_band(self) -> tuple[float, float] | None:
        """Where work resumes, and where it pauses."""
        pause, resume = self.pause_temperature, self.resume_temperature
        if pause is None:
            return None
        return (pause - DEFAULT_HYSTERESIS_C if resume is None else resume), pause

    def below_idle(self, idle_w: float) -> str | None:
        """Why a board that idles at `idle_w` could never work within these limits."""
        idle_j = idle_w * self.window
        if self.energy_per_window is not None and self.energy_per_window <= idle_j:
            return (
                f"energy_per_window is {energy_text(self.energy_per_window)}, and idling at "
                f"{idle_w:.2f} W for {self.window:g} s already takes {energy_text(idle_j)}; "
                "raise it above that"
            )
        if self.max_power is not None and self.max_power <= idle_w:
            return (
                f"max_power is {self.max_power:g} W, and the board idles at {idle_w:.2f} W; "
                "raise it above that"
            )
        return None

    @model_validator(mode="after")
    def _keys_fit_the_source(self) -> "Power":
        if self.source == "replay" and self.log is None:
            raise ValueError("'source: replay' needs 'log', the path of a tegrastats log")
        if self.source != "replay" and self.log is not None:
            raise ValueError("'log' is read only with 'source: replay'")
        if self.source != "simulated":
            if self.idle_power or self.busy_power:
                raise ValueError("'idle_power' and 'busy_power' need 'source: simulated'")
        elif self.simulated_busy_w <= self.simulated_idle_w:
            raise ValueError(
                f"busy_power ({self.simulated_busy_w:g} W) must be above "
                f"idle_power ({self.simulated_idle_w:g} W)"
            )
        elif problem := self.below_idle(self.simulated_idle_w):
            raise ValueError(problem)
        return self

    @model_validator(mode="after")
    def _limits_can_be_kept(self) -> "Power":
        if self.sample_period < MIN_SAMPLE_PERIOD_S:
            raise ValueError(f"sample_period must be at least {MIN_SAMPLE_PERIOD_S} s")
        if self.window < MIN_SAMPLES_A_WINDOW * self.sample_period - 1e-9:
            raise ValueError(
                f"window ({self.window:g} s) must span at least {MIN_SAMPLES_A_WINDOW} times "
                f"sample_period ({self.sample_period:g} s)"
            )
        if (band := self.thermal_band) is None:
            if self.resume_temperature is not None:
                raise ValueError("'resume_temperature' needs 'pause_temperature'")
        elif band[0] >= band[1]:
            raise ValueError(
                f"resume_temperature ({band[0]:g} C) must be below "
                f"pause_temperature ({band[1]:g} C)"
            )
        return self


def check_source(power: Power, board: str | None) -> None:
    """Raise `ValueError` unless a real board reads sensors, and any other node does not."""
    if board is not None and power.simulated:
        raise ValueError(
            f"a real board ({board}) cannot use 'source: {power.source}'; use 'jtop' or 'sysfs'"
        )
    if board is None and not power.simulated:
        raise ValueError(
            f"'source: {power.source}' reads a Jetson's sensors, so the node needs 'board'; "
            "on another machine use 'source: simulated' or 'source: replay'"
        )


def energy_text(joules: float) -> str:
    if joules < 3600:
        return f"{joules:.4g} J"
    return f"{joules:.0f} J ({joules / 3600:.2f} Wh)"
