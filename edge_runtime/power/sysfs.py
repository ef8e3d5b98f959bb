"""The INA power monitors and thermal zones, read from the kernel."""

from contextlib import suppress
from pathlib import Path

from edge_runtime.power.readings import Reading, hottest, total_watts

SYSFS = Path("/sys")


def read_sysfs(board: str, root: Path) -> Reading:
    """Sensors are looked up afresh, since a driver that is rebound gets a new number."""
    return Reading("sysfs", total_watts(board, _rails_w(root)), hottest(_zones_c(root)))


def _rails_w(root: Path) -> dict[str, float]:
    rails = {}
    for monitor in root.glob("bus/i2c/devices/*/hwmon/hwmon*"):
        with suppress(OSError, ValueError):
            chip = _text(monitor / "name")
            if chip == "ina238":
                rails["VIN"] = int(_text(monitor / "power1_input")) / 1e6
            elif chip == "ina3221":
                rails |= _channels_w(monitor)
    return rails


def _channels_w(monitor: Path) -> dict[str, float]:
    rails = {}
    for channel in (1, 2, 3):
        with suppress(OSError, ValueError):
            millivolts = int(_text(monitor / f"in{channel}_input"))
            milliamps = int(_text(monitor / f"curr{channel}_input"))
            rails[_text(monitor / f"in{channel}_label")] = millivolts * milliamps / 1e6
    return rails


def _zones_c(root: Path) -> dict[str, float]:
    zones = {}
    for zone in root.glob("devices/virtual/thermal/thermal_zone*"):
        with suppress(OSError, ValueError):
            zones[_text(zone / "type")] = int(_text(zone / "temp")) / 1000
    return zones


def _text(path: Path) -> str:
    # Unbuffered, so that the EAGAIN of a powered-down zone is an empty read.
    with path.open("rb", buffering=0) as file:
        return (file.read(64) or b"").decode().strip()
