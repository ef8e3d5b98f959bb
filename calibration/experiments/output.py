"""An experiment's rows as a summary, a CSV file and a plot."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matplotlib.figure import Figure
from scipy.stats import t as student

from coordinator.protocol.host.commandline import cell, print_table

Row = dict[str, Any]
METRICS = {
    "sr": "SR",
    "fsr": "FSR",
    "irr": "IRR",
    "bli": "BLI",
    "uplink_adapters": "Uplink",
    "sr_straight_after": "SR straight after",
    "rollouts_to_regain": "Rollouts to regain SR",
    "rollouts_in_all": "Rollouts in all",
}
_RETURNED = ("clean_released", "clean_relabelled", "carriers_released", "carriers_relabelled")
_ALSO = ("collected_share", *_RETURNED, "setbacks")


def summarise(rows: Sequence[Row], by: str) -> list[Row]:
    """For each value and method, the mean over seeds and the half-width of its 95% interval."""
    groups: dict[tuple[object, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row[by], row["method"]].append(row)
    return [
        {by: value, "method": method, "seeds": len(group)}
        | {"verified": sum(row["state"] == "verified" for row in group)}
        | {name: _estimate([row[name] for row in group]) for name in (*METRICS, *_ALSO)}
        for (value, method), group in groups.items()
    ]


def _estimate(values: list[float | None]) -> Row | None:
    known = [each for each in values if each is not None]
    if not known:
        return None
    count = len(known)
    half = float(student.ppf(0.975, count - 1)) * stdev(known) / count**0.5 if count > 1 else None
    return {"mean": fmean(known), "half_width": half, "count": count, "of": len(values)}


def text(estimate: Row | None, digits: int = 3) -> str:
    if estimate is None:
        return "-"
    half = estimate["half_width"]
    interval = "" if half is None else f" ± {half:.{digits}f}"
    count, seeds = estimate["count"], estimate["of"]
    some = f" ({count} of {seeds})" if count < seeds else ""
    return f"{estimate['mean']:.{digits}f}{interval}{some}"


def _digits(figure: str) -> int:
    return 0 if figure.startswith("rollouts") else 3


def print_summary(summary: Sequence[Row], by: str) -> None:
    rows = [
        [row[by], row["method"], *(text(row[name], _digits(name)) for name in METRICS)]
        for row in summary
    ]
    print_table([by, "method", *METRICS.values()], rows)


def print_verdicts(found: Row) -> None:
    words = "habit", "backbone", "seed", "method"
    truth = "before", "counterfactual", "after"
    said = "state", "behaviour", "utility", "extra_rollouts"
    rows = [
        [*(row[n] for n in words), *(f"{row[n]:.2f}" for n in truth), *(row[n] for n in said)]
        for row in found["runs"]
    ]
    print_table([*words, *truth, *said], rows)
    print(
        f"{found['falsely_verified']} of {found['receipts']} receipts are falsely verified. "
        f"{found['mute_verified']} of MUTE's {found['mute_receipts']} are verified, and it left at "
        f"most {found['mute_largest_excess']:.3f} over the counterfactual. See {found['csv']}."
    )


def print_keeps(found: Row) -> None:
    columns = {
        "backbone": "backbone",
        "seed": "seed",
        "sr_demonstrations": "SR, no rollouts",
        "sr_counterfactual": "counterfactual",
        "mute_sr": "MUTE",
        "mute_kept": "kept",
        "mute_irr": "IRR",
        "mute_rollouts_to_regain": "rollouts to regain",
        "rewind_rollouts_to_regain": "by a rewind",
        "recommended": "recommended",
    }
    print_table(list(columns.values()), [[row[name] for name in columns] for row in found["runs"]])
    for name, each in found["summary"].items():
        said = " of ".join(map(str, each)) if isinstance(each, list) else cell(each)
        print(f"{name.replace('_', ' ')}: {said}")
    print(f"See {found['csv']}.")


def write_csv(file: Path, rows: Sequence[Row]) -> None:
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def plot_summary(file: Path, summary: Sequence[Row], by: str, title: str) -> None:
    """A panel for each metric, in which the methods stand side by side at each value."""
    figure = Figure(figsize=(14, 7.2), layout="constrained")
    values = list(dict.fromkeys(row[by] for row in summary))
    methods = list(dict.fromkeys(row["method"] for row in summary))
    panels = figure.subplots(2, len(METRICS) // 2).ravel()
    for panel, (name, label) in zip(panels, METRICS.items(), strict=True):
        for index, method in enumerate(methods):
            rows = [row for row in summary if row["method"] == method and row[name]]
            shift = 0.6 * ((index + 0.5) / len(methods) - 0.5)
            panel.errorbar(
                [values.index(row[by]) + shift for row in rows],
                [row[name]["mean"] for row in rows],
                [row[name]["half_width"] or 0 for row in rows],
                fmt="o",
                label=method,
            )
        panel.set_xticks(range(len(values)), values, rotation=30 if len(values) > 3 else 0)
        panel.set(title=label, xlabel=by, xlim=(-0.5, len(values) - 0.5))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(title)
    figure.savefig(file)


def plot_eta(file: Path, rows: Sequence[Row], eta: float, title: str) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    panel, versions = figure.subplots(), [row["version"] for row in rows]
    panel.plot(versions, [row["excess"] for row in rows], "o", label="excess FSR")
    panel.plot(versions, [row["excess_high"] for row in rows], "_", label="top of its interval")
    panel.plot(versions, [row["bound"] for row in rows], "x", label=f"η γ at η = {eta:.2f}")
    panel.set(title=title, xlabel="collecting version")
    panel.legend()
    figure.savefig(file)
