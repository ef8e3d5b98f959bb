"""A node's memory, and the commands' speed, for docs/results.md.

scripts/footprint.py
"""

import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from coordinator.cli.demo.tabletop import TABLETOP
from coordinator.cli.launcher import launch
from coordinator.cli.presets import write_preset
from coordinator.cli.progress import follow_request, run_rounds
from coordinator.protocol.wire.messages import Selection

BIN = Path(sys.executable).parent
DEMONSTRATIONS = TABLETOP.backbones["minivla-nano"]
REPEATS = 15


def seconds(*command: object) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        return time.perf_counter() - began

    return median(once() for _ in range(REPEATS))


def agent_peak_mib() -> float:
    [agent] = [each for each in psutil.Process().children() if "edge_runtime" in each.cmdline()]
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{agent.pid}/status").read_text())
    return int(kib) / 1024


def course(folder: Path, demonstrations: int) -> dict[str, float]:
    """One node goes through the demo's rounds, and then the deletion of a task."""
    config = write_preset(folder, "tabletop", "nodes: [{name: node-1}]\n", seed=101)
    where = "--config", config, "--node", "node-1"
    # Or the first agent's peak would be that of an export.
    for command in ["model", "export"], ["data", "generate", "--count", str(demonstrations)]:
        subprocess.run([BIN / "mute-node", *command, *where], check=True, stdout=sys.stderr)
    with launch(config) as client:
        run_rounds(client, TABLETOP.rounds)
        trained = agent_peak_mib()
        task = Selection(granularity="task", targets=("red",))
        client.delete(task, "mute")
        held = follow_request(client, 1).nodes["node-1"].erased
        held += sum(client.status().nodes[0].trajectories.values())
        figures = {"trajectories": held, "MiB after training": trained}
        figures["MiB after the deletion"] = agent_peak_mib()
        figures["status, s"] = seconds(BIN / "mute", "status", "--config", config)
    return figures | {"status when stopped, s": seconds(BIN / "mute", "status", "--config", config)}


if __name__ == "__main__":
    with TemporaryDirectory(prefix="mute-footprint-") as scratch:
        small = course(Path(scratch, "small"), DEMONSTRATIONS)
        large = course(Path(scratch, "large"), DEMONSTRATIONS + 9 * int(small["trajectories"]))
    for name in small:
        print(f"{name}: {small[name]:.4g} and {large[name]:.4g}, {large[name] / small[name]:.2f}×")
    print(f"mute --help: {seconds(BIN / 'mute', '--help'):.3f} s")
    print(f"Python alone: {seconds(sys.executable, '-c', ''):.3f} s")
