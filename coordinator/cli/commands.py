"""`mute`: the operator's command. Each command imports what it needs, so that --help is quick."""

import atexit
import contextlib
import gc
import tempfile
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from coordinator.cli import verbs
from coordinator.deletion.methods import MethodName
from coordinator.protocol.host import commandline
from coordinator.protocol.host.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    say,
    show,
)

app = commandline.new_app("Run a MUTE testbed, and delete data from it so that it stays deleted.")


Preset = Literal["tabletop", "timed", "libero"]
Backbone = Literal["minivla-nano", "pi0-nano"]


@app.command()
def demo(
    folder: Annotated[
        Path | None,
        typer.Option("--dir", help="Resumes if it was used before. By default a temporary one."),
    ] = None,
    preset: Annotated[
        Preset | None, typer.Option(help="The world. By default the tabletop.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="By default 0.")] = None,
    backbone: Annotated[Backbone | None, typer.Option(help="LIBERO needs pi0-nano.")] = None,
    method: Annotated[MethodName | None, typer.Option(help="`retrain` is the control.")] = None,
    train_only: Annotated[
        bool, typer.Option("--train-only", help="Stop before the request, and show the status.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Train a simulated fleet, delete one node, watch, and show the receipt."""
    from coordinator.cli import views
    from coordinator.cli.demo.run import run_demo, train_demo

    commandline.stop_on_signals()
    chosen = {"preset": preset, "seed": seed, "backbone": backbone, "method": method}
    given: dict[str, object] = {name: each for name, each in chosen.items() if each is not None}
    folder = folder or Path(tempfile.mkdtemp(prefix="mute-demo-"))
    if train_only:
        show(train_demo(folder, given), as_json, views.status)
    else:
        show(run_demo(folder, given), as_json, views.receipt)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    preset: Preset = "tabletop",
    as_json: JsonOption = False,
) -> None:
    """Write a commented testbed.yaml."""
    from coordinator.cli.presets import write_preset

    config = write_preset(folder, preset)
    show({"config": str(config)}, as_json, lambda _: print(f"Wrote {config}."))


@app.command()
def check(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Validate the config, and say whether the backbone fits each board.

    With --json, print the config with every default filled in.
    """
    from coordinator.protocol.config.fit import fit
    from coordinator.protocol.config.loading import load_testbed
    from coordinator.protocol.config.published import departures

    testbed = load_testbed(config)
    worlds = map(testbed.world_of, testbed.node_names)
    found = (each for w in worlds for each in departures(w, testbed.backbone, testbed.model))
    boards = fit(testbed)
    for warning in [*dict.fromkeys(found), *boards.warnings]:
        say(f"Warning: {warning}")
    summary = f"{config} is valid: {testbed.world.name}, on {', '.join(testbed.node_names)}."
    show(testbed.document(), as_json, lambda _: print(summary, *boards.fits, sep="\n"))


@app.command()
def up(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Run the coordinator and the local nodes until interrupted."""
    from coordinator.cli.connection import Unreachable
    from coordinator.cli.launcher import launch

    commandline.stop_on_signals()
    with launch(config) as client:
        say("The testbed is up. Use `mute shell` in another terminal. Ctrl-C stops it.")
        while True:
            # This notices a child that has stopped. A broker that is away is waited for.
            with contextlib.suppress(Unreachable):
                client.status()
            time.sleep(2)


@app.command()
def serve(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Run the coordinator alone until interrupted."""
    from coordinator.protocol.config.loading import load_testbed
    from coordinator.service.server import serve as serve_testbed

    testbed = load_testbed(config)
    commandline.become_service()
    serve_testbed(testbed)


@app.command()
def shell(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Open a prompt for the commands below."""
    from coordinator.cli.shell import run_shell

    raise typer.Exit(run_shell(config))


app.registered_commands += verbs.app.registered_commands


def main() -> None:
    # Or Python's last search for garbage takes a fifth of the time of `mute status`.
    atexit.register(gc.freeze)
    commandline.run(app)
