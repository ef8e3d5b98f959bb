"""The shell's verbs. Each is also a one-shot of `mute`."""

import sys
import uuid
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coordinator.cli.lazy import Lazy
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    new_app,
    say,
    show,
)

if TYPE_CHECKING:
    from coordinator.cli import client, live_status, progress, views
    from coordinator.protocol.config import loading
    from coordinator.protocol.wire import commands, messages
    from coordinator.protocol.wire.codec import Message
    from coordinator.receipts import verification
    from coordinator.report import files as report_files
else:
    client, live_status = Lazy("cli.client"), Lazy("cli.live_status")
    progress, views = Lazy("cli.progress"), Lazy("cli.views")
    commands, verification = Lazy("protocol.wire.commands"), Lazy("receipts.verification")
    loading, messages = Lazy("protocol.config.loading"), Lazy("protocol.wire.messages")
    report_files = Lazy("report.files")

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


def _ask(config: Path, command: "Message") -> dict[str, Any]:
    with client.connect(loading.load_testbed(config)) as ask:
        return ask(command)


@app.command()
def status(
    watch: Annotated[bool, typer.Option("--watch", help="Show it anew until Ctrl-C.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show the round, the nodes and the open requests."""
    if watch and as_json:
        raise MuteError("--json prints one document, so it does not go with --watch.")
    testbed = loading.load_testbed(config)
    if watch:
        live_status.watch(testbed)
    show(client.query(testbed, commands.GetStatus()), as_json, views.status)


@app.command()
def run(
    rounds: Annotated[int, typer.Argument(min=1, max=1_000_000)] = 1,
    wait: Annotated[bool, typer.Option(help="Ctrl-C ends the wait, not the rounds.")] = True,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Run some more rounds of collection and training."""
    with client.connect(loading.load_testbed(config)) as ask:
        now = ask(commands.GetStatus())
        if now["paused"]:
            raise MuteError("The testbed is paused. Use `resume` first.")
        until = max(now["round"], now["target_round"]) + rounds
        document = progress.run_rounds(ask, until) if wait else ask(commands.RunUntil(round=until))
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
    with client.connect(loading.load_testbed(config)) as ask:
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
            receipt = progress.follow_request(ask, receipt["request"])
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
    hold = commands.SetQuarantine(selection=selection, release=False, request=None, token=token)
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
    hold = commands.SetQuarantine(selection=selection, release=True, request=request, token=token)
    show(_ask(config, hold), as_json, views.hold)


@app.command()
def retire(
    node: str,
    undo: Annotated[bool, typer.Option("--undo", help="It is back after all.")] = False,
    yes: YesOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Stop waiting for a node that will never return. Its data is not deleted."""
    warning = f"An open request for data on {node} will fail, and other receipts will name it."
    if not (undo or yes or _confirmed(f"{warning} Retire it?")):
        raise MuteError("Nothing was retired. To retire without being asked, add --yes.")
    show(_ask(config, commands.Retire(node=node, undo=undo)), as_json, views.retirement)


def _selection(granularity: Granularity, targets: list[str]) -> "messages.Selection":
    if len(targets) > messages.MAX_TARGETS:
        raise MuteError(f"A command takes at most {messages.MAX_TARGETS} trajectories. Split it.")
    return messages.Selection(granularity=granularity.value, targets=tuple(dict.fromkeys(targets)))


def _confirmed(question: str) -> bool:
    say(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@app.command()
def requests(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List every deletion request."""
    show(
        client.query(loading.load_testbed(config), commands.GetRequests()),
        as_json,
        views.requests,
    )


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
    testbed = loading.load_testbed(config)
    document = client.query(testbed, commands.GetReceipt(request=request))
    if wait and document["stage"] != "closed":
        with client.connect(testbed) as ask:
            document = progress.follow_request(ask, document["request"])
    show(document, as_json, views.receipt)


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(help="A receipt, as `receipt --json` printed it.")],
    key: Annotated[
        Path | None,
        typer.Option(metavar="PUBLIC.pem", help="Check the signature alone, with no testbed."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Check a receipt's signature, and that the ledger still bears it out."""
    show(verification.check(file, key, config), as_json, verification.view)


@app.command()
def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("report.html"),
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The charts' points too.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page with the testbed's course and its receipts."""
    history = client.query(loading.load_testbed(config), commands.GetHistory())
    report_files.write_page(out, history)
    if csv:
        report_files.write_csv(csv, history)
    written = {"report": str(out), "csv": csv and str(csv)}
    show(written, as_json, lambda _: print(f"Wrote {out}."))
