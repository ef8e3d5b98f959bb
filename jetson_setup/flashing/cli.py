"""`mute-setup flash`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host import commandline
from coordinator.protocol.host.commandline import DEFAULT_CONFIG, ConfigOption, JsonOption


def flash(
    name: Annotated[str, typer.Argument(help="The node's name in the config.")],
    config: ConfigOption = DEFAULT_CONFIG,
    bsp: Annotated[
        Path | None, typer.Option(help="NVIDIA's Jetson_Linux archive. Needed the first time.")
    ] = None,
    rootfs: Annotated[
        Path | None, typer.Option(help="The sample root file system of the same release.")
    ] = None,
    work_dir: Annotated[
        Path | None, typer.Option(help="Where to unpack and log. Default: ~/.cache/mute/flash.")
    ] = None,
    accept_license: Annotated[
        bool, typer.Option("--accept-license", help="Accept NVIDIA's licence for Jetson Linux.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Erase the board without asking.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the commands, and run none.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Erase a board in recovery mode, and install Jetson Linux on it.

    The new user's password comes from MUTE_SETUP_PASSWORD, or is asked for.
    """
    from jetson_setup.flashing.job import Job

    job = Job(name, config, bsp, rootfs, work_dir)
    if dry_run:
        commandline.show(job.plan(), as_json, _print_plan)
        return
    commandline.stop_on_signals()
    try:
        result = job.run(accept_license, yes)
    except KeyboardInterrupt:
        commandline.say(f"\nStopped. {job.state}")
        raise typer.Exit(130) from None
    except (MuteError, OSError) as error:
        raise MuteError(f"{str(error).rstrip('.')}. {job.state}") from error
    commandline.show(result, as_json, _print_result)


def _print_plan(plan: dict[str, Any]) -> None:
    folder = None
    for step in plan["commands"]:
        print(f"# {step['doing']}")
        if step["folder"] != folder:
            folder = step["folder"]
            print(shlex.join(["cd", folder]))
        print(shlex.join(["sudo", *step["command"]]))


def _print_result(result: dict[str, Any]) -> None:
    print(
        f"Flashed {result['node']} with Jetson Linux {result['l4t']}. "
        f"Its login is {result['user']}@{result['host_name']}.\n{result['next']}"
    )
