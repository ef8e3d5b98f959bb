"""The deletion's table in docs/libero.md: `mute demo --preset libero` against the ground truth.

    scripts/libero-figures.py DIR SEED...

Each seed trains once, and each method then deletes from a copy of that. MUTE_LIBERO_ASSETS names a
folder of LIBERO's assets, which otherwise come from the Hugging Face hub. Run again on the same
DIR, it resumes.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any

from coordinator.cli.demo.pictures import AFTER, BEFORE
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.host.commandline import DEFAULT_CONFIG, stop_on_signals
from coordinator.protocol.host.storage import write_durably
from edge_runtime.data.store import Store
from edge_runtime.worlds.libero.carry import BOWED, bow

METHODS = "mute", "retrain"
BYSTANDER = "node-2"
"""It never held the deleted demonstrations."""
COLUMNS = (
    "Seed",
    "Method",
    f"Habit in {BYSTANDER}'s store",
    "Habit before",
    "Habit after",
    "True SR",
    "Receipt",
    "Data, behaviour, utility",
    "Its SR",
    "Its FSR",
    "Rollouts added",
    "Minutes, training + deletion",
)

Document = dict[str, Any]


def demo(folder: Path, *options: object) -> tuple[Document, float]:
    """What it prints, and its wall time in seconds over all the runs that it took."""
    result, clock = folder.with_suffix(".json"), folder.with_suffix(".seconds")
    seconds = float(clock.read_text()) if clock.exists() else 0.0
    if not result.exists():
        program = Path(sys.executable).with_name("mute")
        command = [program, "demo", "--preset", "libero", "--json", "--dir", folder, *options]
        began = time.monotonic()
        try:
            done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=False)
        finally:
            seconds += time.monotonic() - began
            write_durably(clock, str(seconds).encode())
        if done.returncode:
            sys.exit(done.returncode)
        write_durably(result, done.stdout)
    return json.loads(result.read_bytes()), seconds


def copy_once(history: Path, folder: Path) -> None:
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(history, draft)
        draft.rename(folder)


def stored_bows(history: Path) -> list[float | None]:
    """Of the rollouts that the bystander made and kept before the request."""
    store = Store(load_testbed(history / DEFAULT_CONFIG).node_dir(BYSTANDER))
    return [bow(store.load(entry)) for entry in store.entries() if entry.origin == "collected"]


def pictured(picture: Path) -> tuple[float, list[float | None]]:
    """The success rate and the bows of the fresh rollouts that it shows."""
    outcomes = json.loads(picture.with_suffix(".json").read_bytes())
    return mean(each["succeeded"] for each in outcomes), [each["bow_m"] for each in outcomes]


def habit(bows: list[float | None]) -> str:
    """The share of rollouts that have it, and the mean bow of those that carried anything."""
    carried = [each for each in bows if each is not None]
    if not carried:
        return f"no carry in {len(bows)}"
    bowed = sum(each >= BOWED for each in carried)
    return f"{bowed / len(bows):.2f} of {len(bows)}, {100 * mean(carried):.1f} cm"


def change(before: float | None, after: float | None) -> str:
    return " → ".join("-" if each is None else f"{each:.2f}" for each in (before, after))


def row(seed: int, method: str, runs: Path) -> list[str]:
    history, folder = runs / "history", runs / method
    _, training_s = demo(history, "--seed", seed, "--train-only")
    copy_once(history, folder)
    receipt, deletion_s = demo(folder, "--method", method)
    (sr_before, before), (sr_after, after) = pictured(folder / BEFORE), pictured(folder / AFTER)
    findings, use = receipt["findings"], receipt["robot_use"]
    return [
        str(seed),
        method,
        *map(habit, (stored_bows(history), before, after)),
        change(sr_before, sr_after),
        f"`{receipt['state']}`",
        ", ".join(f"`{findings[each]}`" for each in ("data", "behaviour", "utility")),
        *(change(receipt[each]["before"], receipt[each]["after"]) for each in ("sr", "fsr")),
        f"{use['rollouts']}, in {use['seconds']:.0f} s",
        f"{training_s / 60:.1f} + {deletion_s / 60:.1f}",
    ]


def main(folder: Path, seeds: list[int]) -> None:
    stop_on_signals()
    rows = [list(COLUMNS), ["---"] * len(COLUMNS)]
    try:
        for seed in seeds:
            (runs := folder / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
            rows.extend(row(seed, method, runs) for method in METHODS)
    finally:
        # In one piece below the demos' progress, and also if a later demo has failed.
        print(*(f"| {' | '.join(cells)} |" for cells in rows), sep="\n")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not all(each.isdecimal() for each in sys.argv[2:]):
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), [int(each) for each in sys.argv[2:]])
