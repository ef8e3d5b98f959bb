"""The success rate and the habit round by round, through a deletion by each method."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from calibration.experiments.scenario import Scenario
from calibration.experiments.study import Arm, Study
from coordinator.protocol.host.storage import exclusive

Row = dict[str, Any]
LINES: dict[Arm, tuple[str, str]] = {
    "before": ("Before the request", "#555555"),
    "retrain": ("Deleting and retraining", "#d55e00"),
    "rewind": ("A rewind", "#999999"),
    "mute": ("MUTE", "#0072b2"),
}
_PANELS = {"sr": "Success rate", "habit": "Share of rollouts with the habit"}


def course(runs: Path, scenario: Scenario) -> list[Row]:
    study = Study(scenario, runs)
    with exclusive(study.folder, "experiment"):
        return [row for arm in LINES for row in _rows(study, arm)]


def _rows(study: Study, arm: Arm) -> Iterator[Row]:
    """For each version that drove robots. Repair rounds move none, and are not counted."""
    outcome, requests = study.outcome(arm), study.requests(arm)
    first = (
        requests[0].attempt.watch_from
        if requests
        else study.scenario.testbed.training.warmup_rounds
    )
    versions = range(first or outcome.version, outcome.version + 1)
    for number, version in enumerate(versions, outcome.rounds + 1 - len(versions)):
        adapter = study.adapter(arm, version)
        sr, habit = study.judge.sr(adapter), study.judge.fsr(adapter, study.target)
        yield {"method": arm, "round": number, "sr": sr.rate, "habit": habit.rate}


def plot(file: Path, rows: list[Row]) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    request = max(row["round"] for row in rows if row["method"] == "before")
    for panel, (name, title) in zip(figure.subplots(1, 2), _PANELS.items(), strict=True):
        for arm, (label, colour) in LINES.items():
            own = [row for row in rows if row["method"] == arm]
            points = [row["round"] for row in own], [row[name] for row in own]
            panel.plot(*points, "--" if arm == "rewind" else "-", color=colour, label=label)
        panel.axvline(request, color="black", linewidth=0.6)
        panel.text(request, 1.02, " deletion", fontsize="small")
        panel.set(title=title, xlabel="Round", ylim=(-0.03, 1.1))
        panel.locator_params(axis="x", integer=True)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=len(LINES))
    figure.savefig(file, dpi=110)
