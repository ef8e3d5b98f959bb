"""What all of MUTE's commands share: options, output and exit codes."""

import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, NoReturn, TypeVar

import typer

from coordinator.protocol.errors import MuteError

T = TypeVar("T")
LIFELINE = "MUTE_EXIT_WITH_STDIN"
"""Set by a parent that holds a pipe to its child's stdin for as long as it lives."""
DEFAULT_CONFIG = Path("testbed.yaml")
ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", envvar="MUTE_CONFIG", help="The testbed's config.")
]
NodeOption = Annotated[
    str, typer.Option("--node", envvar="MUTE_NODE", help="The node's name in the config.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def new_app(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def enter_folder_of(config: Path) -> Path:
    """Paths in a user's `world.options` start at the config's folder, like all others."""
    os.chdir(config.parent)
    return Path.cwd()


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=lambda model: model.model_dump(mode="json")))


def show(result: T, as_json: bool, view: Callable[[T], None]) -> None:
    (print_json if as_json else view)(result)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are plain text, never markup. A narrow terminal folds them, and a pipe does not."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headers = (Column(column, overflow="fold") for column in columns)
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else str(value)


def say(text: str) -> None:
    """Progress and warnings, which stay off stdout."""
    print(text, file=sys.stderr, flush=True)


def stop_on_signals() -> None:
    """Treat SIGTERM and a closed terminal like Ctrl-C. Under nohup, the second stays ignored."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)


class _ForTheJournal(logging.Formatter):
    """journald adds the time, and takes each line's priority from a prefix."""

    def format(self, record: logging.LogRecord) -> str:
        priority = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}.get(record.levelno, 3)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def become_service() -> None:
    """Log to stderr, and stop on a signal."""
    from coordinator.protocol.host.allocator import keep_freed_memory

    keep_freed_memory()
    handler, stderr = logging.StreamHandler(), os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}":
        handler.setFormatter(_ForTheJournal())
    layout = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(format=layout, level=logging.WARNING, handlers=[handler])
    for package in ("coordinator", "edge_runtime"):
        logging.getLogger(package).setLevel(logging.INFO)
    stop_on_signals()


def follow_parent() -> None:
    """If a parent launched this process with a lifeline, exit when the parent does."""
    if os.environ.pop(LIFELINE, None):
        threading.Thread(target=_exit_with_parent, name="lifeline", daemon=True).start()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    # All state is written to survive a kill, so there is nothing to finish first.
    os._exit(1)


def run(app: typer.Typer, *expected: type[Exception]) -> NoReturn:
    """Exit with 0 when done, 1 on an error, 2 on bad usage and 130 when interrupted.

    `expected` are further errors whose message is meant for the user.
    """
    follow_parent()
    explained: tuple[type[Exception], ...] = (MuteError, OSError, *expected)
    try:
        app()
    except explained as error:
        say(f"Error: {error}")
        sys.exit(1)
    except ModuleNotFoundError as error:
        say(f"Error: {error}. If this is a coordinator-only install, it needs the full install.")
        sys.exit(1)
    sys.exit(0)
