"""Durable state, as both the ledger and a node's store keep it."""

import errno
import os
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from coordinator.protocol.errors import MuteError


class Database:
    """SQLite for several threads, set up to leave nothing of a deleted row in any file.

    Freed pages are zeroed, and the journal is a rollback journal, which goes at each commit.
    A write-ahead log would keep old pages until a checkpoint.
    """

    def __init__(
        self,
        path: Path,
        schema: Sequence[str],
        format_version: int,
        migrations: Sequence[Callable[["Database"], None]] = (),
    ) -> None:
        """`migrations` lead from format 1 to 2, from 2 to 3, and so on. All happen, or none."""
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = threading.RLock()
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        try:
            self._db.execute("PRAGMA secure_delete = ON")
            self._db.execute("PRAGMA synchronous = EXTRA")
            with self.transaction():
                found = self.rows("PRAGMA user_version")[0][0]
                if found == 0:
                    self._db.execute("CREATE TABLE settings (key TEXT PRIMARY KEY, value)")
                    self.set("id", uuid.uuid4().hex)
                    for statement in schema:
                        self._db.execute(statement)
                else:
                    for earlier in range(found, format_version):
                        migrations[earlier - 1](self)
                if found < format_version:
                    self._db.execute(f"PRAGMA user_version = {format_version}")
        except sqlite3.DatabaseError as error:
            raise MuteError(f"Cannot open {path}: {error}.") from error
        if found > format_version:
            raise MuteError(
                f"{path} has format {found}, and this release reads up to {format_version}. "
                "Upgrade mute-edge."
            )

    @property
    def id(self) -> str:
        """Drawn when the database was made."""
        return str(self.setting("id"))

    def rows(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            return self._db.execute(statement, values).fetchall()

    def insert(self, table: str, **row: object) -> None:
        marks = ", ".join("?" * len(row))
        self.rows(
            f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values()
        )

    def setting(self, key: str, default: Any = None) -> Any:
        rows = self.rows("SELECT value FROM settings WHERE key = ?", key)
        return rows[0][0] if rows else default

    def set(self, key: str, value: float | str) -> None:
        self.insert("settings", key=key, value=value)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and alone among threads and processes. An inner one joins the outer."""
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    def close(self) -> None:
        with self._lock:
            self._db.close()


def write_durably(path: Path, content: bytes, mode: int = 0o666) -> None:
    """After a crash or a power cut, `path` is whole or as it was."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".draft")
    with open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    _sync(path.parent)


def is_lost(error: OSError) -> bool:
    """Whether the file itself is gone or unreadable. Other errors may pass, such as EMFILE."""
    return error.errno in (errno.ENOENT, errno.EIO, errno.EBADMSG)


def remove_all_but(folder: Path, keep: Iterable[Path]) -> None:
    """Empty `folder` of everything else, the drafts and orphans of a crash included."""
    for file in set(folder.glob("*")) - set(keep):
        file.unlink()
    if folder.exists():
        _sync(folder)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def exclusive(folder: Path, what: str) -> Iterator[None]:
    """Be the only `what` that runs on `folder`. The lock goes when the process does."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise MuteError(f"Another {what} is already running on {folder}.") from None
    try:
        yield
    finally:
        lock.release()


def in_use(folder: Path) -> bool:
    """Whether some process is inside `exclusive(folder)`."""
    if not folder.exists():
        return False
    try:
        with FileLock(folder / "lock", timeout=0.1):
            return False
    except Timeout:
        return True
