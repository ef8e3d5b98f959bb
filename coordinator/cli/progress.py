"""Following rounds and requests with progress bars, on stderr."""

import time
from typing import get_args

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from coordinator.cli.client import Ask
from coordinator.cli.views import deferral, has_left
from coordinator.deletion.request import Stage
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.commands import GetReceipt, GetStatus, RunUntil
from coordinator.receipts.building import Document

STUCK_S = 20.0
"""A wait ends with an error once a node's fault has held everything up for this long."""
_POLL_S = 0.4


def progress_bars() -> Progress:
    return Progress(
        TextColumn("{task.description:<15}"),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        refresh_per_second=4,
    )


def run_rounds(ask: Ask, until: int) -> Document:
    """Have the testbed reach round `until`, and return its status then."""
    status, watchdog = ask(RunUntil(round=until)), _Watchdog()
    first = min(status["round"], until)
    with progress_bars() as bars:
        bar = bars.add_task("Training", total=until - first, note="")
        while status["round"] < until:
            time.sleep(_POLL_S)
            status = ask(GetStatus())
            watchdog.check(status, status["round"])
            bars.update(bar, completed=min(status["round"], until) - first, note=_note(status))
    return status


def follow_request(ask: Ask, request: int | None) -> Document:
    """Wait for a request to close, and return its receipt."""
    receipt, watchdog = ask(GetReceipt(request=request)), _Watchdog()
    stages, told = get_args(Stage), set()
    with progress_bars() as bars:
        bar = bars.add_task(f"Request {receipt['request']}", total=len(stages) - 1, note="")
        while True:
            stage, status = receipt["stage"], ask(GetStatus())
            bars.update(bar, completed=stages.index(stage), note=f"{stage}, {_note(status)}")
            for node in status["nodes"] if receipt["state"] == "watching" else ():
                if node["name"] not in told and (remark := deferral(node)):
                    told.add(node["name"])
                    bars.console.print(remark, markup=False, highlight=False)
            if stage == "closed":
                return receipt
            watchdog.check(status, (stage, status["version"]))
            time.sleep(_POLL_S)
            receipt = ask(GetReceipt(request=receipt["request"]))


def _note(status: Document) -> str:
    parts = [f"round {status['round']}"]
    if status["success_rate"] is not None:
        parts.append(f"success {status['success_rate']:.2f}")
    if status.get("problem"):
        parts.append("a damaged file: see `status`")
    if status["paused"]:
        parts.append("paused")
    if absent := [n["name"] for n in status["nodes"] if not (n["online"] or has_left(n))]:
        parts.append(f"{', '.join(absent)} offline")
    parts += [f"{n['name']} rests" for n in status["nodes"] if n["power"] and n["power"]["reason"]]
    return ", ".join(parts)


class _Watchdog:
    def __init__(self) -> None:
        self._progress: object = None
        self._since = time.monotonic()

    def check(self, status: Document, progress: object) -> None:
        online = [node for node in status["nodes"] if node["online"]]
        faulty = [node for node in online if node["problem"]]
        working = any(node["activity"] != "idle" for node in online if node not in faulty)
        if progress != self._progress or working or not faulty:
            self._progress, self._since = progress, time.monotonic()
        elif time.monotonic() - self._since > STUCK_S:
            node = faulty[0]
            raise MuteError(f"{node['name']}: {node['problem']} The coordinator keeps trying.")
