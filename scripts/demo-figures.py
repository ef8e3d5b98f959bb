"""`mute demo` on five seeds, by both methods, as a table. It resumes.

scripts/demo-figures.py DIR BACKBONE
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

SEEDS = range(101, 106)
"""Tuning uses seeds below 100."""


def memory_bytes(process: psutil.Process) -> int:
    """The sum of RSS over a process tree. Shared libraries count once for each process."""
    try:
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
    except psutil.NoSuchProcess:
        return 0


def measure(folder: Path, backbone: str, seed: int, method: str) -> None:
    command = ["demo", "--json", "--dir", str(folder), "--seed", str(seed), "--method", method]
    command += ["--backbone", backbone]
    resumed, began, peak = folder.exists(), time.monotonic(), 0
    demo = psutil.Popen([Path(sys.executable).with_name("mute"), *command], stdout=subprocess.PIPE)
    while demo.poll() is None:
        peak = max(peak, memory_bytes(demo))
        time.sleep(0.5)
    if demo.returncode:
        sys.exit(demo.returncode)
    cost = "resumed" if resumed else f"{time.monotonic() - began:.0f} s, {peak / 2**30:.2f} GiB"
    (folder / "figures.json").write_text(json.dumps(json.load(demo.stdout) | {"cost": cost}))


def row(seed: int, receipt: dict) -> str:
    sr, fsr, bli, irr = (receipt[key] for key in ("sr", "fsr", "bli", "irr_interval"))
    cells = [
        receipt["method"],
        str(seed),
        f"{sr['before']:.3f} → {sr['after']:.3f}",
        f"{fsr['before']:.3f} → {fsr['after']:.3f}",
        f"{fsr['floor']:.3f}",
        f"{receipt['irr']:.2f} ({irr['low']:.2f}-{irr['high']:.2f})" if irr else "undefined",
        f"{bli['before']['auc']:.2f} → {bli['after']['auc']:.2f}",
        f"{receipt['uplink_adapters']:.1f}",
        receipt["state"],
        receipt["cost"],
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    runs, backbone = sys.argv[1:]
    for method in ("mute", "retrain"):
        for seed in SEEDS:
            folder = Path(runs) / f"{backbone}-{method}-{seed}"
            if not (folder / "figures.json").exists():
                measure(folder, backbone, seed, method)
            print(row(seed, json.loads((folder / "figures.json").read_text())), flush=True)
