"""The shell's verbs. Each is also a one-shot of `mute`."""

import sys
import uuid
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from coordinator import commands, views
from coordinator.client import connect, query
from coordinator.progress import follow_request, run_rounds
from coordinator.protocol.codec import Message
from coordinator.protocol.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    new_app,
    say,
    show,
)
from coordinator.protocol.config_file import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.messages import MAX_TARGETS, Selection
from coordinator.receipts import Document
from coordinator.verification import verify

app = new_app("Commands for a running testbed.")


class Granularity(str, Enum):
    trajectory = "trajectory"
    client = "client"
    task = "task"


class Method(str, Enum):
    mute = "mute"
    retrain = "retrain"
    rewind = "rewind"


MethodOption = Annotated[
    Method,
    typer.Option(
        help="`rewind` is exact, and gives up what was learned since the data arrived. `retrain` "
        "is the control: it starts again on the retained data."
    ),
]
Targets = Annotated[
    list[str], typer.Argument(help="Trajectory ids, a node's name or a task's name.")
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
WaitOption = Annotated[bool, typer.Option("--wait", help="Wait until the request has closed.")]


def _ask(config: Path, command: Message) -> Document:
    with connect(load_testbed(config)) as ask:
        return ask(command)


@app.command()
def status(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Show the round, the nodes and the open requests."""
    show(query(load_testbed(config), commands.GetStatus()), as_json, views.status)


@app.command()
def run(
    rounds: Annotated[int, typer.Argument(min=1, max=1_000_000)] = 1,
    wait: Annotated[bool, typer.Option(help="Ctrl-C ends the wait, not the rounds.")] = True,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Run some more rounds of collection and training."""
    with connect(load_testbed(config)) as ask:
        now = ask(commands.GetStatus())
        if now["paused"]:
            raise MuteError("The testbed is paused. Use `resume` first.")
        until = max(now["round"], now["target_round"]) + rounds
        document = run_rounds(ask, until) if wait else ask(commands.RunUntil(round=until))
    show(document, as_json, views.status)


@app.command()
def pause(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Start no more rounds, erasures or audits. Sealing and purging go on."""
    show(_ask(config, commands.SetPaused(paused=True)), as_json, views.status)


@app.command()
def resume(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Go on after a pause."""
    show(_ask(config, commands.SetPaused(paused=False)), as_json, views.status)


@app.command()
def delete(
    granularity: Granularity,
    targets: Targets,
    method: MethodOption = Method.mute,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    yes: YesOption = False,
    wait: WaitOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Delete trajectories, a client or a task, and what the policy learned from them."""
    selection = _selection(granularity, targets)
    with connect(load_testbed(config)) as ask:
        plan = ask(commands.Preview(selection=selection, method=method.value))
        if dry_run:
            show(plan, as_json, lambda plan: print(views.plan(plan)))
            return
        say(views.plan(plan))
        if not yes and not _confirmed("Delete?"):
            raise MuteError("Nothing was deleted. To delete without being asked, add --yes.")
        token = uuid.uuid4().hex
        receipt = ask(commands.Delete(selection=selection, method=method.value, token=token))
        if wait:
            say(f"Request {receipt['request']} is accepted. Ctrl-C ends the wait, not the request.")
            receipt = follow_request(ask, receipt["request"])
    show(receipt, as_json, views.receipt if wait else views.accepted)


@app.command()
def quarantine(
    granularity: Granularity,
    targets: Targets,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Keep what nodes hold of some trajectories, a client or a task out of training, for now."""
    selection, token = _selection(granularity, targets), uuid.uuid4().hex
    hold = commands.SetHold(selection=selection, release=False, request=None, token=token)
    show(_ask(config, hold), as_json, views.hold)


@app.command()
def release(
    granularity: Granularity,
    targets: Targets,
    request: Annotated[
        int | None, typer.Option(help="Release from this request's quarantine, without evidence.")
    ] = None,
    yes: YesOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Undo `quarantine`."""
    selection, token = _selection(granularity, targets), uuid.uuid4().hex
    warning = f"This may bring back what request {request} deleted, and its receipt will say so."
    if request is not None and not yes and not _confirmed(f"{warning} Release?"):
        raise MuteError("Nothing was released. To release without being asked, add --yes.")
    hold = commands.SetHold(selection=selection, release=True, request=request, token=token)
    show(_ask(config, hold), as_json, views.hold)


def _selection(granularity: Granularity, targets: list[str]) -> Selection:
    if len(targets) > MAX_TARGETS:
        raise MuteError(f"A command takes at most {MAX_TARGETS} trajectories. Split it.")
    return Selection(granularity=granularity.value, targets=tuple(dict.fromkeys(targets)))


def _confirmed(question: str) -> bool:
    say(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@app.command()
def requests(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List every deletion request."""
    show(query(load_testbed(config), commands.GetRequests()), as_json, views.requests)


@app.command()
def audit(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Measure the deployed adapter now: SR, and FSR and BLI for each open request."""
    show(_ask(config, commands.AuditNow()), as_json, views.audit)


@app.command()
def receipt(
    request: Annotated[int | None, typer.Argument(help="By default, the newest.")] = None,
    wait: WaitOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show what a request has measured, and who has confirmed it."""
    testbed = load_testbed(config)
    document = query(testbed, commands.GetReceipt(request=request))
    if wait and document["stage"] != "closed":
        with connect(testbed) as ask:
            document = follow_request(ask, document["request"])
    show(document, as_json, views.receipt)


app.command()(verify)
