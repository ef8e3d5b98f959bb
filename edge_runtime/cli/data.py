"""`mute-node data`. Each command imports what it needs, so that --help is quick."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.host import commandline
from coordinator.protocol.host.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    NodeOption,
    print_json,
    say,
)
from coordinator.protocol.seeds import derive_seed
from coordinator.protocol.task_names import task_named
from edge_runtime.importing.choices import Choices, Orientation

if TYPE_CHECKING:
    from coordinator.protocol.config.testbed import Testbed
    from edge_runtime.data.store import Label

app = commandline.new_app("The node's own trajectories.")

PersonOption = Annotated[
    str | None, typer.Option(metavar="ID", help="Whose recordings they are, for `delete person`.")
]
ConsentOption = Annotated[
    bool, typer.Option("--consent-again", help="That person was deleted, and has consented again.")
]


@app.command("import")
def import_files(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Files, data sets or folders of them.")
    ],
    node: NodeOption,
    config: ConfigOption = DEFAULT_CONFIG,
    camera: Annotated[str | None, typer.Option(help="The recordings' camera on the scene.")] = None,
    wrist_camera: Annotated[
        str | None, typer.Option(help="Their camera on the wrist, which pi0 uses.")
    ] = None,
    orientation: Annotated[
        Orientation | None,
        typer.Option(help="How frames are stored. By default upright, or mirrored in LIBERO."),
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[SENTENCE=]TASK",
            help="The task that a recorded sentence means, or that all unknown ones do. Repeat it.",
        ),
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Leave out damaged episodes and files.")
    ] = False,
    skip_other_tasks: Annotated[
        bool, typer.Option("--skip-other-tasks", help="Leave out tasks that the testbed lacks.")
    ] = False,
    person: PersonOption = None,
    consent_again: ConsentOption = False,
    as_json: JsonOption = False,
) -> None:
    """Import demonstrations from LeRobot data sets, and LIBERO, robomimic or ALOHA files."""
    from edge_runtime.importing.demonstrations import from_files, keep
    from edge_runtime.worlds.loading import load_world

    testbed = load_testbed(config)
    whose = _label(testbed, node, person, consent_again)
    files = [file.absolute() for file in files]
    world = load_world(testbed, commandline.enter_folder_of(config), node)
    choices = Choices(camera, wrist_camera, orientation, task or (), skip_damaged)
    found = from_files(files, testbed, world, choices, skip_other_tasks, node)
    _report(keep(testbed, node, found, whose), as_json)


@app.command()
def generate(
    node: NodeOption,
    config: ConfigOption = DEFAULT_CONFIG,
    count: Annotated[int, typer.Option(min=1, max=100_000, help="How many in all.")] = 40,
    tasks: Annotated[
        list[str] | None,
        typer.Option(
            "--task", help="This task, instead of the node's own mix. Repeat it for more."
        ),
    ] = None,
    demonstrator: Annotated[
        int | None, typer.Option(min=0, help="Whose habits. By default each node has its own.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write HDF5 files to this folder, not to the store.")
    ] = None,
    person: PersonOption = None,
    consent_again: ConsentOption = False,
    as_json: JsonOption = False,
) -> None:
    """Record scripted demonstrations. The same command records the same ones again."""
    from edge_runtime.importing.demonstrations import draw_tasks, keep, scripted
    from edge_runtime.importing.hdf5 import write_demonstrations
    from edge_runtime.worlds.loading import load_world, task_mix, tasks_in_use

    testbed = load_testbed(config)
    if out and person is not None:
        raise MuteError("The files of --out name nobody. Give --person when you import them.")
    whose = _label(testbed, node, person, consent_again)
    out = out and out.absolute()
    world = load_world(testbed, commandline.enter_folder_of(config), node)
    mix = task_mix(testbed, world, node)
    named = [task_named(task, tasks_in_use(testbed, world, node)) or task for task in tasks or ()]
    for task in named:
        if task not in mix:
            raise unknown("task", task, mix)
    who = testbed.node_names.index(node) if demonstrator is None else demonstrator
    seed = derive_seed(testbed.seed, node, "demonstrations", who)
    counts = Counter(islice(cycle(named), count)) if named else draw_tasks(mix, count, seed)
    recorded = {name: scripted(world, name, n, who, seed) for name, n in counts.items()}
    if out is None:
        labelled = ((f"demonstrator {who}", t) for each in recorded.values() for t in each)
        _report(keep(testbed, node, labelled, whose), as_json)
        return
    files = [str(write_demonstrations(out, name, each)) for name, each in recorded.items()]
    if as_json:
        print_json({"generated": count, "files": files})
    else:
        print(*files, sep="\n")


@app.command()
def label(
    node: NodeOption,
    person: Annotated[str, typer.Option(metavar="ID", help="Whose they are.")],
    ids: Annotated[list[str] | None, typer.Argument(help="Trajectories, by their ids.")] = None,
    sources: Annotated[
        list[str] | None,
        typer.Option("--source", help="All that came from this file or data set. Repeat it."),
    ] = None,
    consent_again: ConsentOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Say whose some stored recordings are. `data list` shows their ids and sources."""
    from edge_runtime.data import people
    from edge_runtime.data.store import Store

    if not (ids or sources):
        raise MuteError("Name the recordings: give their ids, or --source.")
    testbed = load_testbed(config)
    whose = _label(testbed, node, person, consent_again)
    assert whose
    names = [Path(source).name for source in sources or ()]
    count = people.label(Store(testbed.node_dir(node)), whose, {*(ids or ())}, names)
    commandline.show({"labelled": count}, as_json, lambda _: print(f"Labelled {count}."))


@app.command("list")
def list_data(
    node: NodeOption,
    config: ConfigOption = DEFAULT_CONFIG,
    log: Annotated[bool, typer.Option("--log", help="Show the influence log instead.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the node's trajectories, with the ids that `mute delete trajectory` takes."""
    from edge_runtime.data.store import Store

    store = Store(load_testbed(config).node_dir(node))
    if log:
        key, rows = "log", store.influence_log()
        columns = ["entry", "trajectory", "request", "state", "weight", "score"]
    else:
        key, rows = "trajectories", [asdict(entry) for entry in store.entries()]
        rows = [{name: each for name, each in row.items() if name != "drawn"} for row in rows]
        columns = ["id", "origin", "version", "steps", "state", "weight"]
        columns += ["held_out", "withheld", "task", "source", "episode", "person"]
    if as_json:
        print_json({key: rows})
    else:
        commandline.print_table(columns, [[row[column] for column in columns] for row in rows])


@app.command()
def show(
    id: str,
    node: NodeOption,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Write it where no purge reaches it.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Write a contact sheet of a trajectory's frames, in the node's own folder."""
    from coordinator.protocol.host.storage import write_durably
    from edge_runtime.data.contact_sheet import contact_sheet
    from edge_runtime.data.store import Store

    if out and out.suffix.lower() != ".png":
        raise MuteError(f"The sheet is a PNG, so give {out} the ending .png.")
    store = Store(load_testbed(config).node_dir(node))
    # Or a purge could come between reading the frames and writing them.
    with store.transaction():
        if not (entry := next((each for each in store.entries() if each.id == id), None)):
            raise MuteError(f"{node} has no trajectory {id!r}. `data list` shows its ids.")
        sheet, file = contact_sheet(store.load(entry)), out or store.pictures / f"{id}.png"
        file.write_bytes(sheet) if out else write_durably(file, sheet)
    fate = "It is a copy that no deletion reaches." if out else "The next purge removes it."
    commandline.show({"file": str(file)}, as_json, lambda _: print(f"Wrote {file}. {fate}"))


def _label(testbed: "Testbed", node: str, person: str | None, again: bool) -> "Label | None":
    from coordinator.protocol.targets.person import checked
    from edge_runtime.data.people import consenting
    from edge_runtime.data.store import Store

    folder = testbed.node_dir(node)
    if person is None and again:
        raise MuteError("--consent-again needs --person.")
    return None if person is None else consenting(Store(folder), checked(person), again)


def _report(outcomes: Mapping[Any, int], as_json: bool) -> None:
    counts = Counter(outcomes)
    skipped = counts["present"] + counts["deleted"] + counts["another's"]
    if others := counts["another's"]:
        say(f"{others} of these are here as another person's. `data label` would change that.")
    if counts["deleted"]:
        say(f"{counts['deleted']} of these were deleted from this testbed, and stay out.")
    if as_json:
        print_json({"imported": counts["added"], "skipped": skipped, "deleted": counts["deleted"]})
    else:
        print(f"Imported {counts['added']}, skipped {skipped}.")
