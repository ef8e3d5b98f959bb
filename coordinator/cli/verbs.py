"""The shell's verbs. Each is also a one-shot of `mute`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coordinator.deletion.methods import MethodName
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    new_app,
    say,
    show,
)
from coordinator.protocol.targets import Granularity

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from coordinator.protocol.wire.messages import Selection
    from coordinator.service.client import Client

app = new_app("Commands for a running testbed.")

MethodOption = Annotated[
    MethodName,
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


def _client(config: Path, reads_only: bool = False) -> "AbstractContextManager[Client]":
    from coordinator.cli.connection import connect, reading
    from coordinator.protocol.config.loading import load_testbed

    return (reading if reads_only else connect)(load_testbed(config))


def _show(result: object, as_json: bool) -> None:
    from coordinator.cli import views

    show(result, as_json, views.view)


@app.command()
def status(
    watch: Annotated[bool, typer.Option("--watch", help="Show it anew until Ctrl-C.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show the round, the nodes and the open requests."""
    if watch and as_json:
        raise MuteError("--json prints one document, so it does not go with --watch.")
    if watch:
        from coordinator.cli import live_status

        live_status.watch(config)
    with _client(config, reads_only=True) as client:
        _show(client.status(), as_json)


@app.command()
def run(
    rounds: Annotated[int, typer.Argument(min=1, max=1_000_000)] = 1,
    wait: Annotated[bool, typer.Option(help="Ctrl-C ends the wait, not the rounds.")] = True,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Run some more rounds of collection and training."""
    from coordinator.cli.progress import run_rounds

    with _client(config) as client:
        if (now := client.status()).paused:
            raise MuteError("The testbed is paused. Use `resume` first.")
        until = max(now.round, now.target_round) + rounds
        _show(run_rounds(client, until) if wait else client.run_until(until), as_json)


@app.command()
def pause(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Start no more rounds, erasures or audits. Sealing and purging go on."""
    with _client(config) as client:
        _show(client.set_paused(True), as_json)


@app.command()
def resume(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Go on after a pause."""
    with _client(config) as client:
        _show(client.set_paused(False), as_json)


@app.command()
def delete(
    granularity: Granularity,
    targets: Targets,
    method: MethodOption = "mute",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    yes: YesOption = False,
    wait: WaitOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Delete trajectories, a client or a task, and what the policy learned from them."""
    from coordinator.cli import progress, views

    selection = _selection(granularity, targets)
    with _client(config) as client:
        plan = client.dry_run(selection, method)
        if dry_run:
            show(plan, as_json, lambda plan: print(views.dry_run(plan)))
            return
        say(views.dry_run(plan))
        if not yes and not _confirmed("Delete?"):
            raise MuteError("Nothing was deleted. To delete without being asked, add --yes.")
        receipt = client.delete(selection, method)
        if wait:
            say(f"Request {receipt.request} is accepted. Ctrl-C ends the wait, not the request.")
            receipt = progress.follow_request(client, receipt.request)
    show(receipt, as_json, views.receipt if wait else views.accepted)


@app.command()
def quarantine(
    granularity: Granularity,
    targets: Targets,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Keep what nodes hold of some trajectories, a client or a task out of training, for now."""
    selection = _selection(granularity, targets)
    with _client(config) as client:
        _show(client.quarantine(selection, release=False, request=None), as_json)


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
    selection = _selection(granularity, targets)
    warning = f"This may bring back what request {request} deleted, and its receipt will say so."
    if request is not None and not yes and not _confirmed(f"{warning} Release?"):
        raise MuteError("Nothing was released. To release without being asked, add --yes.")
    with _client(config) as client:
        _show(client.quarantine(selection, release=True, request=request), as_json)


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
    with _client(config) as client:
        _show(client.retire(node, undo), as_json)


def _selection(granularity: Granularity, targets: list[str]) -> "Selection":
    from coordinator.protocol.wire.messages import MAX_TARGETS, Selection

    if len(targets) > MAX_TARGETS:
        raise MuteError(f"A command takes at most {MAX_TARGETS} trajectories. Split it.")
    return Selection(granularity=granularity, targets=tuple(dict.fromkeys(targets)))


def _confirmed(question: str) -> bool:
    say(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@app.command()
def requests(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List every deletion request."""
    with _client(config, reads_only=True) as client:
        _show(client.requests(), as_json)


@app.command()
def audit(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Measure the deployed adapter now: SR, and FSR and BLI for each open request."""
    with _client(config) as client:
        _show(client.audit(), as_json)


@app.command()
def receipt(
    request: Annotated[int | None, typer.Argument(help="By default, the newest.")] = None,
    wait: WaitOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show what a request has measured, and who has confirmed it."""
    from coordinator.cli.progress import follow_request

    with _client(config, reads_only=True) as client:
        given = client.receipt(request)
    if wait and given.stage != "closed":
        with _client(config) as client:
            given = follow_request(client, given.request)
    _show(given, as_json)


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
    from coordinator.receipts import verification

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
    from coordinator.report import files

    with _client(config, reads_only=True) as client:
        history = client.history()
    files.write_page(out, history)
    if csv:
        files.write_csv(csv, history)
    written = {"report": str(out), "csv": csv and str(csv)}
    show(written, as_json, lambda _: print(f"Wrote {out}."))
