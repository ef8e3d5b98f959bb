"""The tables in docs/results.md, as Markdown. It resumes.

scripts/experiments.py DIR [table|sweeps|ablation|eta|gain|keeps|picture|verdicts|endurance]...
"""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from calibration.experiments import course
from calibration.experiments.endurance import endure
from calibration.experiments.output import text
from calibration.experiments.scenario import Scenario
from calibration.experiments.workers import locally
from coordinator.protocol.host.commandline import cell

SEEDS = range(101, 111)
"""Tuning uses seeds below 100."""
SIZES = {"rounds": 16, "after": 10, "forget": 40, "retained": 20}
TIMED = ("--timed", *(f"--{name}={size}" for name, size in SIZES.items()))
"""The scenario of `keeps`, whose histories the sweeps then share."""
COUNTS = ("uplink_adapters", "rollouts_to_regain", "rollouts_in_all", "setbacks")
FIGURES = ("sr", "sr_straight_after", "fsr", "irr", "bli", *COUNTS, "verified")


def calibrate(runs: Path, *arguments: str, seeds: int = 3) -> dict:
    command = [Path(sys.executable).with_name("mute-calibrate"), *arguments, "--dir", runs]
    command += [f"--seed={seed}" for seed in SEEDS[:seeds]]
    return json.loads(
        subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE).stdout
    )


def line(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def lines(found: dict, label: str, names: tuple[str, ...], methods: tuple[str, ...] = ()) -> None:
    for row in found["summary"]:
        if not methods or row["method"] in methods:
            verified = f"{row['verified']} of {row['seeds']}" if row["setbacks"] else "-"
            cells = (
                verified if name == "verified" else text(row[name], 1 if name in COUNTS else 3)
                for name in names
            )
            line(label, row[found["parameter"]], row["method"], *cells)


def table(runs: Path) -> None:
    for backbone in "minivla-nano", "pi0-nano":
        found = calibrate(runs, "sweep", "granularity", "--backbone", backbone, seeds=5)
        lines(found, backbone, FIGURES)


def sweeps(runs: Path) -> None:
    found = calibrate(runs, "sweep", "influence", *TIMED)
    lines(found, "influence", ("collected_share",), ("before",))
    lines(found, "influence", FIGURES, ("retrain", "rewind", "mute"))
    for parameter in "threshold", "budget", "eta", "alpha":
        lines(calibrate(runs, "sweep", parameter, *TIMED), parameter, FIGURES, ("rewind", "mute"))


def ablation(runs: Path) -> None:
    names = (*FIGURES, "clean_released", "carriers_released")
    lines(calibrate(runs, "sweep", "ablation", *TIMED), "ablation", names, ("rewind", "mute"))


def eta(runs: Path) -> None:
    found = calibrate(runs, "eta")
    line("eta", found["eta"], "bounded" if found["bounded"] else "not bounded")


def gain(runs: Path) -> None:
    for row in calibrate(runs, "gain")["runs"]:
        line(*(f"{each:.2f}" if isinstance(each, float) else each for each in row.values()))


def keeps(runs: Path) -> None:
    names = "backbone", "seed", "rounds", "sr_demonstrations", "sr_counterfactual", "mute_sr"
    names += "mute_kept", "mute_irr", "mute_rollouts_to_regain", "rewind_rollouts_to_regain"
    for history in (), ("--rounds=8", "--after=6"):
        found = calibrate(runs, "keeps", *history, seeds=5)
        for row in found["runs"]:
            line(*(cell(row[name]) for name in names))
        print(found["summary"])


def picture(runs: Path) -> None:
    """The README's."""
    timed = Scenario.on_timed_table(None, "client", **SIZES).changed({"seed": SEEDS[0]})
    [rows] = locally(1, partial(course.course, runs), [timed])
    course.plot(runs / "course.png", rows)


def scenario(seed: int) -> Scenario:
    return Scenario.on_tabletop(None, "client").changed({"seed": seed})


def verdicts(runs: Path) -> None:
    """Each figure is the range over the seeds."""
    groups = defaultdict(list)
    for row in calibrate(runs, "verdicts")["runs"]:
        groups[row["habit"], row["backbone"]].append(row)
    for labels, rows in groups.items():
        mute, retrain = ([row for row in rows if row["method"] == m] for m in ("mute", "retrain"))
        after = (cell for each in (mute, retrain) for cell in (span(each, "after"), findings(each)))
        line(*labels, span(rows, "before"), span(rows, "counterfactual"), *after)


def span(rows: list[dict], name: str) -> str:
    ends = (f"{pick(row[name] for row in rows):.2f}" for pick in (min, max))
    return " to ".join(dict.fromkeys(ends))


def findings(rows: list[dict]) -> str:
    counts = Counter(row["behaviour"] for row in rows)
    return ", ".join(f"{count} `{finding}`" for finding, count in counts.most_common())


def endurance(runs: Path) -> None:
    """The first three seeds have each led to a change of the method."""
    [rows] = locally(1, partial(endure, runs), [scenario(SEEDS[3])])
    for row in rows:
        line(*(f"{each:.3f}" if isinstance(each, float) else each for each in row.values()))


PARTS = {
    "table": table,
    "sweeps": sweeps,
    "ablation": ablation,
    "eta": eta,
    "gain": gain,
    "keeps": keeps,
    "picture": picture,
    "verdicts": verdicts,
    "endurance": endurance,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not PARTS.keys() >= set(sys.argv[2:]):
        sys.exit(__doc__)
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]).resolve())
