"""Runs as process 1 of new mount, PID and network namespaces, with the real jtop service.

It breaks the service and the sensors in turn, and prints what a `Budget` said after each change.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from made_up_sysfs import NEEDED_FILE, make_sysfs

from coordinator.protocol.config.power import Power
from coordinator.protocol.wire.power_status import PowerStatus
from edge_runtime.power.budget import Budget

PERIOD_S = 0.5
UNSHARE = ["unshare", "--mount", "--pid", "--net", "--fork", "--mount-proc", "--kill-child"]
# jtop keeps its settings under the interpreter's prefix, which is shared with the host.
SERVICE = "import sys; from jtop.__main__ import main; sys.base_prefix = '/run'; main()"


def confine(folder: Path, board: str) -> None:
    assert os.getpid() == 1, "Run this under UNSHARE only."
    group = folder / "group"
    group.write_text(Path("/etc/group").read_text() + "jtop:x:64999:\n")
    for mount in (
        ["-t", "tmpfs", "tmpfs", "/run"],
        ["--bind", make_sysfs(folder / "sys", board), "/sys"],
        ["--bind", group, "/etc/group"],
    ):
        subprocess.run(["mount", "--no-mtab", *mount], check=True)


def start_service() -> subprocess.Popen[bytes]:
    Path("/run/jtop.sock").unlink(missing_ok=True)
    service = subprocess.Popen(
        [sys.executable, "-c", SERVICE, "--force"],
        env=os.environ | {"JTOP_SERVICE": "True", "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
        stdout=sys.stderr,
        start_new_session=True,
    )
    while not Path("/run/jtop.sock").exists():
        assert service.poll() is None, "The jtop service did not start."
        time.sleep(0.05)
    return service


def main(folder: Path, board: str) -> None:
    confine(folder, board)
    service = start_service()
    sensor = Path("/sys") / NEEDED_FILE[board]
    seen = {}

    def after(change: str, expected: Callable[[PowerStatus], bool]) -> None:
        began = time.monotonic()
        while not expected(status := budget.status()) and time.monotonic() - began < 40:
            time.sleep(0.01)
        periods = (time.monotonic() - began) / PERIOD_S
        seen[change] = status.model_dump() | {"periods": periods, "grant": budget.admit("step", 1)}

    def working_on(source: str) -> Callable[[PowerStatus], bool]:
        return lambda status: status.source == source and status.reason is None

    config = Power(sample_period=f"{PERIOD_S} s", pause_temperature="80 C")
    with Budget(config, board, folder / "node", folder) as budget:
        after("started", working_on("jtop"))
        hidden = sensor.rename(sensor.with_suffix(".away"))
        after("rail lost", lambda status: status.reason is not None)
        hidden.rename(sensor)
        after("rail back", working_on("jtop"))
        os.killpg(service.pid, signal.SIGSTOP)
        after("frozen", working_on("sysfs"))
        os.killpg(service.pid, signal.SIGCONT)
        after("thawed", working_on("jtop"))
        os.killpg(service.pid, signal.SIGKILL)
        after("killed", working_on("sysfs"))
        service = start_service()
        after("restarted", working_on("jtop"))
    print(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
