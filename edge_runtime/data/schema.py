"""A store's tables, and how those of an earlier release become them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from coordinator.protocol.host.database import Database

FORMAT = 4
_FORMAT_1 = (
    """CREATE TABLE trajectories (
        id TEXT PRIMARY KEY, task TEXT NOT NULL, seed INTEGER, steps INTEGER NOT NULL,
        origin TEXT NOT NULL, source TEXT NOT NULL, version INTEGER, held_out INTEGER NOT NULL,
        state TEXT NOT NULL, weight REAL NOT NULL, request INTEGER, trained_from INTEGER,
        tried_under INTEGER, replaced_by TEXT)""",
    """CREATE TABLE influence_log (
        entry INTEGER PRIMARY KEY, trajectory TEXT NOT NULL, request INTEGER,
        state TEXT NOT NULL, weight REAL NOT NULL, score REAL)""",
    "CREATE TABLE tombstones (id TEXT PRIMARY KEY)",
    "CREATE TABLE orders (request INTEGER PRIMARY KEY, body TEXT NOT NULL, done TEXT NOT NULL)",
    "CREATE TABLE collections (version INTEGER PRIMARY KEY, tally TEXT NOT NULL)",
)
_NEW_IN_2 = (
    "ALTER TABLE trajectories ADD COLUMN released_by INTEGER",
    "ALTER TABLE trajectories ADD COLUMN withheld INTEGER NOT NULL DEFAULT 0",
)
_NEW_IN_3 = (
    "ALTER TABLE trajectories ADD COLUMN person TEXT",
    "ALTER TABLE trajectories ADD COLUMN consented TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE trajectories ADD COLUMN episode TEXT",
    "ALTER TABLE trajectories ADD COLUMN added TEXT",
    "ALTER TABLE trajectories ADD COLUMN orphaned INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE trajectories ADD COLUMN alias TEXT",
    "ALTER TABLE trajectories ADD COLUMN alias_rows TEXT NOT NULL DEFAULT '[]'",
    "CREATE INDEX trajectories_by_alias ON trajectories (alias)",
    "CREATE TABLE marks (hash TEXT PRIMARY KEY, position INTEGER NOT NULL)",
    "CREATE TABLE buried_rows (trajectory TEXT, digest TEXT, PRIMARY KEY (trajectory, digest))",
    "CREATE INDEX buried_rows_by_digest ON buried_rows (digest)",
)
_NEW_IN_4 = ("ALTER TABLE trajectories ADD COLUMN drawn TEXT",)


def open_database(file: Path) -> Database:
    migrations = [partial(_run, statements) for statements in (_NEW_IN_2, _NEW_IN_3, _NEW_IN_4)]
    return Database(file, (*_FORMAT_1, *_NEW_IN_2, *_NEW_IN_3, *_NEW_IN_4), FORMAT, migrations)


def _run(statements: Sequence[str], db: Database) -> None:
    for statement in statements:
        db.rows(statement)
