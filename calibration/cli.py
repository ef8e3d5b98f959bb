"""`mute-calibrate`."""

import re
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from calibration.bench.cli import bench
from calibration.energy import measure, summarise_log
from calibration.experiments.cli import compare, eta, gain, keeps, sweep, verdicts
from calibration.pretrain.run import SHIPPED_STEPS, run_pretraining
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.config.power import Power
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.host import commandline
from coordinator.protocol.host.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    print_json,
    print_table,
    say,
    show,
)
from coordinator.protocol.host.storage import exclusive
from models.errors import ModelError

app = commandline.new_app("Measure and fit what a MUTE testbed relies on.")


@app.command()
def energy(
    tegrastats: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Summarise this log, and measure nothing.")
    ] = None,
    interval: Annotated[
        str | None,
        typer.Option(help="Between the samples of a log without stamps: '1 s' or '100 ms'."),
    ] = None,
    node: Annotated[str | None, typer.Option(help="The node that this machine is.")] = None,
    seconds: Annotated[float, typer.Option(help="For idling, and for each kind of work.")] = 20,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Measure a node's idle draw and what its work costs, and suggest limits. Its robot moves."""
    if tegrastats is not None and node is None:
        document = summarise_log(tegrastats, _seconds(interval) if interval else None)
        show(document, as_json, _log_view)
    elif node is not None and tegrastats is None and interval is None:
        show(_measure(config, node, seconds), as_json, _measurement_view)
    else:
        raise MuteError("Give either --node NAME to measure, or --tegrastats FILE to read a log.")


def _seconds(interval: str) -> float:
    """tegrastats counts in milliseconds, so a bare number that could be those is refused."""
    match = re.fullmatch(r"(\d*\.?\d+) *(ms|s|)", interval.strip())
    if not match:
        raise MuteError(f"Write --interval like 100ms or 1s, not {interval!r}.")
    if not match[2] and float(match[1]) >= 10:
        raise MuteError(f"Is --interval {match[1]}ms or {match[1]}s? Write it with its unit.")
    return float(match[1]) / (1000 if match[2] == "ms" else 1)


def _measure(config: Path, name: str, seconds: float) -> dict[str, Any]:
    from calibration.workload import workload

    testbed = load_testbed(config)
    node = testbed.node(name)
    if node.power is None and node.board is None:
        raise MuteError(f"{name} has no telemetry. Give it a `board`, or a `power` section.")
    with exclusive(testbed.node_dir(name), "agent"):
        here = commandline.enter_folder_of(config)
        jobs = workload(testbed, name, here)
        say(f"Measuring for about {seconds * (len(jobs) + 1):.0f} s.")
        return measure(node.power or Power(), node.board, here, jobs, seconds)


def _log_view(summary: dict[str, Any]) -> None:
    print(
        f"{summary['samples']} samples over {summary['seconds']:.1f} s, "
        f"and {summary['skipped']} lines skipped.\n"
    )
    rails = summary["rails"] | {f"total ({' + '.join(summary['total_of'])})": summary}
    rows = [[name, rail["mean_w"], rail["peak_w"], rail["joules"]] for name, rail in rails.items()]
    print_table(["rail", "mean W", "peak W", "J"], rows)


def _measurement_view(result: dict[str, Any]) -> None:
    label = " These figures are simulated." if result["simulated"] else ""
    print(f"Idle draw is {result['idle_w']:.2f} W, by {result['source']}.{label}\n")
    keys = ("mean_w", "peak_w", "seconds_per_unit", "joules_per_unit")
    rows = [[work, *(cost[key] for key in keys)] for work, cost in result["work"].items()]
    print_table(["work", "mean W", "peak W", "s each", "J each"], rows)
    print("\nSuggested limits:\n\npower:")
    for key, value in result["suggested"].items():
        print(f"  {key}: {value}")


@app.command()
def pretrain(
    out: Annotated[Path, typer.Option(help="A new folder for the weights.")],
    backbone: Annotated[str, typer.Option(help="minivla-nano or pi0-nano.")] = "minivla-nano",
    steps: Annotated[int | None, typer.Option(min=1, help="By default, as shipped.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    assets: Annotated[
        Path | None, typer.Option(help="LIBERO's, for pi0-nano. By default they are downloaded.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train a nano backbone from scratch. The defaults made the shipped weights."""
    if backbone not in SHIPPED_STEPS:
        raise unknown("nano backbone", backbone, SHIPPED_STEPS)
    if out.exists():
        raise MuteError(f"{out} exists already. Name a new folder.")
    steps = steps or SHIPPED_STEPS[backbone]
    losses = run_pretraining(backbone, out, steps, seed, assets)
    if as_json:
        print_json({"weights": str(out), "steps": steps, "loss": fmean(losses[-100:])})
    else:
        print(f"Wrote {out}.")


for command in compare, eta, gain, keeps, sweep, verdicts, bench:
    app.command()(command)


def main() -> None:
    commandline.run(app, ModelError)
