"""The experiments of `mute-calibrate`. Each imports torch only once it runs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibration.experiments import workers
from calibration.experiments.parameters import VALUES, Parameter
from calibration.experiments.scenario import Scenario
from coordinator.protocol.config.model import BackboneName
from coordinator.protocol.config.testbed import Deletion
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.host.commandline import (
    JsonOption,
    print_table,
    say,
    show,
    stop_on_signals,
)
from coordinator.protocol.targets import Granularity
from edge_runtime.importing.paths import find_inputs

if TYPE_CHECKING:
    from calibration.experiments.study import Arm

Backbone = Annotated[BackboneName | None, typer.Option(help="By default the config's.")]
Deleting = Annotated[Granularity, typer.Option(help="What is deleted.")]
Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="By default four tabletop nodes. Its state is not used."),
]
Timed = Annotated[
    bool, typer.Option("--timed", help="On a tabletop where the fleet improves from its rollouts.")
]
Data = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="A file, data set or folder, in place of the script."),
]
Folder = Annotated[Path, typer.Option("--dir", help="For the runs and results. It resumes.")]
Rounds = Annotated[int, typer.Option(min=1, max=10_000, help="Before the request.")]
After = Annotated[int, typer.Option(min=0, max=10_000, help="Normal rounds after it.")]
Forget = Annotated[int, typer.Option(min=1, max=100_000, help="Scripted demonstrations to delete.")]
Retained = Annotated[int, typer.Option(min=0, max=100_000, help="Other ones, for each node.")]
Seeds = Annotated[list[int] | None, typer.Option("--seed", min=0, help="By default 101 to 103.")]
Workers = Annotated[int, typer.Option("--workers", min=1, max=1024, help="Local processes.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Ray cluster instead.")]

RUNS = Path("runs/experiments")
SEEDS = (101, 102, 103)
_ROUNDS, _AFTER, _FORGET, _RETAINED = (
    Scenario.model_fields[name].default for name in ("rounds", "after", "forget", "retained")
)


def compare(
    backbone: Backbone = None,
    granularity: Deleting = "client",
    seed: Annotated[int, typer.Option(min=0)] = SEEDS[0],
    config: Config = None,
    timed: Timed = False,
    data: Data = None,
    rounds: Rounds = _ROUNDS,
    after: After = _AFTER,
    forget: Forget = _FORGET,
    retained: Retained = _RETAINED,
    folder: Folder = RUNS,
    as_json: JsonOption = False,
) -> None:
    """Run no deletion, retraining, a rewind, the counterfactual and MUTE from one history."""
    sizes = {"rounds": rounds, "after": after, "forget": forget, "retained": retained}
    scenario = _scenarios(config, backbone, granularity, data, sizes, timed)().changed(
        {"seed": seed}
    )
    from calibration.experiments import compare as experiment
    from calibration.experiments import output

    [figures] = workers.locally(1, partial(experiment.compare, runs=folder), [scenario])
    labels = {"granularity": granularity, "seed": seed}
    rows = [labels | {"method": arm} | each for arm, each in figures.items()]
    summary = output.summarise(rows, "granularity")
    files = _files(folder, "compare", scenario, [seed])
    output.write_csv(Path(files["csv"]), rows)
    output.plot_summary(Path(files["plot"]), summary, "granularity", _title(scenario))
    del figures["before"]["irr"], figures["before"]["uplink_adapters"]
    show(figures | files, as_json, lambda _: output.print_summary(summary, "granularity"))


def sweep(
    parameter: Parameter,
    values: Annotated[list[str] | None, typer.Argument(help="Each has defaults.")] = None,
    backbone: Backbone = None,
    granularity: Deleting = "client",
    seeds: Seeds = None,
    config: Config = None,
    timed: Timed = False,
    data: Data = None,
    rounds: Rounds = _ROUNDS,
    after: After = _AFTER,
    forget: Forget = _FORGET,
    retained: Retained = _RETAINED,
    folder: Folder = RUNS,
    processes: Workers = 2,
    ray: Ray = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the methods for each value of one parameter, on several seeds."""
    sizes = {"rounds": rounds, "after": after, "forget": forget, "retained": retained}
    make = _scenarios(config, backbone, granularity, data, sizes, timed)
    base = make()
    from calibration.experiments import output
    from calibration.experiments import sweep as experiment

    chosen, spread = sorted(set(seeds or SEEDS)), _spread(base, processes, ray)
    rows = experiment.sweep(make, parameter, values or VALUES[parameter], chosen, folder, spread)
    summary, files = output.summarise(rows, parameter), _files(folder, parameter, base, chosen)
    output.write_csv(Path(files["csv"]), rows)
    output.plot_summary(Path(files["plot"]), summary, parameter, _title(base))
    document = {"parameter": parameter, "summary": summary, "runs": rows} | files
    show(document, as_json, lambda _: output.print_summary(summary, parameter))


def eta(
    backbone: Backbone = None,
    granularity: Deleting = "client",
    seeds: Seeds = None,
    config: Config = None,
    timed: Timed = False,
    data: Data = None,
    rounds: Rounds = _ROUNDS,
    after: After = _AFTER,
    forget: Forget = _FORGET,
    retained: Retained = _RETAINED,
    folder: Folder = RUNS,
    processes: Workers = 2,
    ray: Ray = None,
    as_json: JsonOption = False,
) -> None:
    """Fit deletion.eta as an upper bound, from runs with and without a forget set."""
    sizes = {"rounds": rounds, "after": after, "forget": forget, "retained": retained}
    base = _scenarios(config, backbone, granularity, data, sizes, timed)()
    from calibration.experiments import eta as experiment
    from calibration.experiments import output

    chosen, spread = sorted(set(seeds or SEEDS)), _spread(base, processes, ray)
    scenarios = [base.changed({"seed": seed}) for seed in chosen]
    found = experiment.fit(list(spread(partial(experiment.measure, folder.absolute()), scenarios)))
    files = _files(folder, "eta-fit", base, chosen)
    output.write_csv(Path(files["csv"]), found["points"])
    output.plot_eta(Path(files["plot"]), found["points"], found["eta"], _title(base))
    said = f"eta: {found['eta']}" if found["bounded"] else "Even eta: 1 is no upper bound here."
    show(found | files, as_json, lambda _: print(said))


def gain(
    backbone: Annotated[BackboneName | None, typer.Option(help="By default both nanos.")] = None,
    seeds: Seeds = None,
    rounds: Annotated[int, typer.Option(min=1, max=10_000, help="With the warm-up.")] = 20,
    retained: Annotated[int, typer.Option(min=1, max=100_000, help="Demonstrations a node.")] = 20,
    folder: Folder = RUNS,
    processes: Workers = 2,
    as_json: JsonOption = False,
) -> None:
    """Measure what a fleet's own rollouts add to its success rate, on the timed tabletop."""
    stop_on_signals()
    from calibration.experiments import gain as experiment
    from calibration.experiments import output

    sizes = {"rounds": rounds, "after": 0, "forget": 1, "retained": retained}
    scenarios = _on_nanos(Scenario.on_timed_table, backbone, seeds, sizes)
    found = workers.locally(processes, partial(experiment.gain, folder.absolute()), scenarios)
    rows, file = sorted(found, key=lambda row: (row["backbone"], row["seed"])), folder / "gain.csv"
    output.write_csv(file, rows)
    table = list(rows[0]), [list(row.values()) for row in rows]
    show({"runs": rows, "csv": str(file)}, as_json, lambda _: print_table(*table))


def keeps(
    backbone: Annotated[BackboneName | None, typer.Option(help="By default both nanos.")] = None,
    seeds: Seeds = None,
    habit: Annotated[str, typer.Option(help="One of those of `verdicts`.")] = "tool-ever",
    rounds: Rounds = 16,
    after: After = 10,
    forget: Forget = 40,
    retained: Retained = 20,
    folder: Folder = RUNS,
    processes: Workers = 2,
    as_json: JsonOption = False,
) -> None:
    """Measure what MUTE keeps of a fleet's gain, beside a rewind, on the timed tabletop."""
    stop_on_signals()
    from calibration.experiments import keeps as experiment
    from calibration.experiments import output
    from calibration.experiments.habit_table import KINDS

    if habit not in KINDS:
        raise unknown("habit", habit, KINDS)
    sizes = {"rounds": rounds, "after": after, "forget": forget, "retained": retained}
    scenarios = [
        each.changed({"world.options": {"habit": habit}})
        for each in _on_nanos(Scenario.on_timed_table, backbone, seeds, sizes)
    ]
    found = workers.locally(processes, partial(experiment.keeps, folder.absolute()), scenarios)
    rows = sorted(found, key=lambda row: (row["backbone"], row["seed"]))
    output.write_csv(file := folder / f"keeps-{habit}-{rounds}.csv", rows)
    document = {"summary": experiment.summary(rows), "runs": rows, "csv": str(file)}
    show(document, as_json, output.print_keeps)


def verdicts(
    habits: Annotated[list[str] | None, typer.Argument(help="By default every kind.")] = None,
    backbone: Annotated[BackboneName | None, typer.Option(help="By default both nanos.")] = None,
    seeds: Seeds = None,
    rounds: Rounds = 10,
    forget: Forget = 200,
    retraining: Annotated[bool, typer.Option(help="Beside MUTE.")] = True,
    retained: Retained = _RETAINED,
    folder: Folder = RUNS,
    processes: Workers = 2,
    as_json: JsonOption = False,
) -> None:
    """Hold MUTE's and retraining's receipts against a simulator's ground truth."""
    stop_on_signals()
    from calibration.experiments import output
    from calibration.experiments import verdicts as experiment
    from calibration.experiments.habit_table import KINDS

    after = Deletion().watch_rounds
    sizes = {"rounds": rounds, "after": after, "forget": forget, "retained": retained}
    bases = _on_nanos(Scenario.on_tabletop, backbone, seeds, sizes)
    spread = partial(workers.locally, processes)
    methods: tuple[Arm, ...] = ("mute", "retrain") if retraining else ("mute",)
    rows = experiment.verdicts(bases, habits or list(KINDS), folder, spread, methods)
    summary, file = experiment.summary(rows), folder / "verdicts.csv"
    output.write_csv(file, rows)
    show(summary | {"runs": rows, "csv": str(file)}, as_json, output.print_verdicts)
    if summary["falsely_verified"]:
        raise typer.Exit(1)


def _on_nanos(
    make: Callable[..., Scenario], only: str | None, seeds: list[int] | None, sizes: dict[str, int]
) -> list[Scenario]:
    return [
        make(backbone, "client", **sizes).changed({"seed": seed})
        for seed in sorted(set(seeds or SEEDS))
        for backbone in ([only] if only else ["pi0-nano", "minivla-nano"])
    ]


def _scenarios(
    config: Path | None,
    backbone: str | None,
    granularity: Granularity,
    data: list[Path] | None,
    sizes: dict[str, Any],
    timed: bool,
) -> Callable[..., Scenario]:
    if timed and config:
        raise MuteError("--timed has a config of its own. Give either that or --config.")
    stop_on_signals()
    sizes = sizes | {"files": tuple(find_inputs(data or ()))}
    built_in = Scenario.on_timed_table if timed else Scenario.on_tabletop
    make = partial(Scenario.of, config) if config else built_in
    return lambda deleting=granularity: make(backbone, deleting, **sizes)


def _spread(scenario: Scenario, processes: int, ray: str | None) -> workers.Spread:
    on_gpu = scenario.testbed.runtime(scenario.testbed.node_names[0]).device == "cuda"
    if ray:
        return partial(workers.on_ray, ray, float(on_gpu))
    return partial(workers.locally, processes)


def _files(folder: Path, name: str, scenario: Scenario, seeds: list[int]) -> dict[str, str]:
    deleting = [] if name == "granularity" else [scenario.granularity]
    parts = name, scenario.testbed.backbone, *deleting, *dict.fromkeys([seeds[0], seeds[-1]])
    stem = folder / "-".join(map(str, parts))
    folder.mkdir(parents=True, exist_ok=True)
    say(f"The results go to {stem}.csv and .png.")
    return {"csv": f"{stem}.csv", "plot": f"{stem}.png"}


def _title(scenario: Scenario) -> str:
    return f"{scenario.testbed.backbone} in the {scenario.testbed.world.name} world"
