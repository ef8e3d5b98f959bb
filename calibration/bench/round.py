"""What a round costs apart from the nodes' work: transport, merging and the ledger."""

import json
import re
import shutil
import socket
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from coordinator.ledger.ledger import Ledger
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host import allocator
from coordinator.protocol.host.children import Children
from coordinator.protocol.wire.link import LOOPBACK

WARM_UP = 2
NODE_PROCESSES = 4
_QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def measure(
    folder: Path, nodes: int, rounds: int, megabytes: float, flower: Path | None
) -> dict[str, Any]:
    """The median round of each side, one side after the other. `flower` is a Python that has it."""
    values = max(1, round(megabytes * 1e6 / 4))
    figures = _ours(folder, nodes, WARM_UP + rounds, values)
    figures |= {"baseline": None, "baseline_s": None, "speedup": None}
    if flower:
        name, seconds = _flowers(folder, flower, nodes, WARM_UP + rounds, values)
        figures |= {"baseline": name, "baseline_s": seconds, "speedup": seconds / figures["ours_s"]}
    return figures | {"nodes": nodes, "rounds": rounds, "megabytes": megabytes}


def _ours(folder: Path, nodes: int, rounds: int, values: int) -> dict[str, Any]:
    mosquitto = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
    if not mosquitto:
        raise MuteError("This needs Mosquitto: sudo apt-get install mosquitto")
    port, names = _free_port(), [f"node-{number}" for number in range(nodes)]
    settings, config = folder / "mosquitto.conf", folder / "testbed.yaml"
    settings.write_text(f"listener {port} {LOOPBACK}\nallow_anonymous true\nset_tcp_nodelay true\n")
    testbed = {"broker": {"host": LOOPBACK, "port": port}, "nodes": [{"name": n} for n in names]}
    fixed = {"training": {"quorum": nodes}, "metrics": {"enabled": False}}
    config.write_text(json.dumps(testbed | fixed))
    ledger = Ledger(load_testbed(config).coordinator_dir)
    ledger.run_until(rounds)
    resident = []
    with Children(folder / "logs") as children:
        children.start_program("broker", [mosquitto, "-c", settings], allocator.VARIABLES)
        for first in range(min(nodes, NODE_PROCESSES)):
            some = names[first::NODE_PROCESSES]
            children.start(f"nodes-{first}", "calibration.bench.idle_nodes", config, values, *some)
        pid = children.start("coordinator", "coordinator", "serve", "--config", config)
        while (done := ledger.round) < rounds:
            children.check()
            if done > rounds // 10:
                resident.append(_memory_mib(pid, "VmRSS"))
            time.sleep(0.5)
        resident.append(_memory_mib(pid, "VmRSS"))
        peak = _memory_mib(pid, "VmHWM")
    ends = [row.finished_s for row in ledger.timeline() if row.kind == "round"]
    memory = {"early": resident[0], "last": resident[-1], "peak": peak}
    return {"ours_s": _typical(ends), "coordinator_mib": memory}


def _flowers(folder: Path, python: Path, nodes: int, rounds: int, values: int) -> tuple[str, float]:
    program = python.absolute(), "-I", Path(__file__).with_name("flower_round.py")
    address, result = f"{LOOPBACK}:{_free_port()}", folder / "flower.json"
    with Children(folder / "logs") as children:
        arguments = "server", address, values, nodes, rounds, result
        children.start_program("flower", [*program, *arguments], _QUIET)
        for number in range(nodes):
            children.start_program(f"flower-{number}", [*program, "client", address], _QUIET)
        children.finish()
    found = json.loads(result.read_text())
    return f"Flower {found['version']} with start_server", _typical(found["ends"])


def _typical(ends: list[float]) -> float:
    return median(later - earlier for earlier, later in pairwise(ends[WARM_UP - 1 :]))


def _memory_mib(pid: int, field: str) -> float:
    [kib] = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
