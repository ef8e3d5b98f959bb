"""One reading from the node's source of telemetry."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from coordinator.protocol.config.power import Power
from edge_runtime.doctor.findings import Finding, Patient, Status, combined
from edge_runtime.power.jtop_process import JtopProcess
from edge_runtime.power.readings import NoReading, Reading
from edge_runtime.power.sources import open_source

JTOP_PATIENCE_S = 10.0
FIX = "Check the node's `board` and `power` in the config, and that `sudo tegrastats` shows rails."
_JTOP_FIX = (
    "Install the jetson-stats wheel, run `sudo systemctl restart jtop`, and put the user in the "
    "group jtop. Or set `source: sysfs`."
)


def power_of(patient: Patient) -> Power | None:
    """A board has sensors even where the config sets no limits."""
    return patient.entry.power or (Power() if patient.entry.board else None)


def check(patient: Patient) -> Finding:
    power, board = power_of(patient), patient.entry.board
    if power is None:
        return Finding("skipped", "The node has no `board` and no `power` section.")
    reading, problems = None, []
    with TemporaryDirectory() as scratch:
        if board and power.source == "jtop":
            try:
                reading = _from_jtop(board, power.sample_period, Path(scratch))
            except NoReading as trouble:
                found = f"jtop gives no reading ({trouble}), so sysfs is read in its place."
                problems.append(Finding("warning", found, _JTOP_FIX))
        source = open_source(power, board, Path(scratch), patient.config.parent, lambda: False)
        try:
            with closing(source):
                reading = reading or source.read()
        except NoReading as trouble:
            status: Status = "failed" if patient.entry.power else "warning"
            return combined([*problems, Finding(status, f"No reading: {trouble}.", FIX)], {})
    if reading.celsius is None:
        status = "warning" if power.pause_temperature is None else "failed"
        fix = "Check that /sys/devices/virtual/thermal has a readable cpu or tj zone."
        problems.append(Finding(status, "The temperature is unreadable.", fix))
    heat = "" if reading.celsius is None else f" and {reading.celsius:.1f} C"
    label = " (simulated, not measured)" if power.simulated else ""
    read = Finding("ok", f"{reading.watts:.2f} W{heat} from {reading.source}{label}.")
    return combined([read, *problems], reading._asdict() | {"simulated": power.simulated})


def _from_jtop(board: str, period_s: float, folder: Path) -> Reading:
    """At the agent's own period, since jtop keeps to that of its first client."""
    with closing(JtopProcess(board, period_s, folder)) as jtop:
        return jtop.read(JTOP_PATIENCE_S + 2 * period_s)
