"""The coordinator's durable record: versions, who contributed to each, and requests."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from coordinator.influence import Contribution, Kind, Step
from coordinator.protocol.codec import Adapter
from coordinator.protocol.messages import Counts, Tally
from coordinator.protocol.storage import Database
from coordinator.requests import Request
from coordinator.tensor_files import TensorFiles

FORMAT = 1
_SCHEMA = (
    # A version's predecessor was deployed on the contributing nodes from started_s to finished_s.
    """CREATE TABLE versions (
        version INTEGER PRIMARY KEY, kind TEXT NOT NULL, request INTEGER, beta REAL NOT NULL,
        started_s REAL NOT NULL, finished_s REAL NOT NULL)""",
    """CREATE TABLE contributions (
        version INTEGER, node TEXT, share REAL NOT NULL, size REAL NOT NULL,
        attempts INTEGER NOT NULL, successes INTEGER NOT NULL, PRIMARY KEY (version, node))""",
    """CREATE TABLE cohort_changes (
        version INTEGER, node TEXT, cohort INTEGER, weight REAL NOT NULL,
        PRIMARY KEY (version, node, cohort))""",
    """CREATE TABLE nodes (
        name TEXT PRIMARY KEY, uplink_bytes INTEGER NOT NULL DEFAULT 0,
        counts TEXT NOT NULL DEFAULT '{}', first_store TEXT, store TEXT)""",
    """CREATE TABLE requests (
        id INTEGER PRIMARY KEY, record TEXT NOT NULL, uplink_bytes INTEGER NOT NULL DEFAULT 0)""",
)


def shares(counts: Mapping[str, Counts]) -> dict[str, float]:
    """w_k: each node's share of the participants' training data."""
    whole = sum(each.size for each in counts.values())
    return {node: each.size / whole if whole else 0.0 for node, each in counts.items()}


class Ledger:
    def __init__(self, folder: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self.db = Database(self.file(folder), _SCHEMA, FORMAT)
        self.files = TensorFiles(folder)
        self._clock = clock
        self._origin = clock() - float(self.db.setting("clock_s", 0))

    @staticmethod
    def file(folder: Path) -> Path:
        return folder / "ledger.sqlite"

    def now(self) -> float:
        """Seconds for which a coordinator has run on this ledger. Wall clocks can jump."""
        return self._clock() - self._origin

    def save_clock(self) -> None:
        self.db.set("clock_s", self.now())

    @property
    def epoch(self) -> int:
        """Rises whenever there is something new that nodes must do about a request."""
        return int(self.db.setting("epoch", 0))

    @property
    def paused(self) -> bool:
        return bool(self.db.setting("paused", False))

    @property
    def target_round(self) -> int:
        return int(self.db.setting("target_round", 0))

    @property
    def version(self) -> int:
        """The newest version, or -1 before there is one."""
        return int(self.db.rows("SELECT COALESCE(MAX(version), -1) FROM versions")[0][0])

    @property
    def round(self) -> int:
        return self.count("round") + self.count("repair")

    def count(self, kind: Kind, after: int = -1, request: int | None = None) -> int:
        """How many versions of a kind follow version `after`; with `request`, for that one."""
        statement = """SELECT COUNT(*) FROM versions
            WHERE kind = ? AND version > ? AND request IS COALESCE(?, request)"""
        return int(self.db.rows(statement, kind, after, request)[0][0])

    def pace(self) -> tuple[float, float] | None:
        """The mean β, and the mean duration in seconds, of the last five normal rounds."""
        beta, seconds = self.db.rows(
            """SELECT AVG(beta), AVG(finished_s - started_s) FROM
            (SELECT * FROM versions WHERE kind = 'round' ORDER BY version DESC LIMIT 5)"""
        )[0]
        return None if beta is None else (beta, seconds)

    def add_version(
        self,
        kind: Kind,
        adapter: Adapter,
        *,
        request: int | None = None,
        beta: float = 0.0,
        counts: Mapping[str, Counts] | None = None,
        started_s: float | None = None,
        source: int = 0,
    ) -> int:
        with self.db.transaction():
            version, now = self.version + 1, self.now()
            self.files.save_version(version, adapter)
            times = {"started_s": now if started_s is None else started_s, "finished_s": now}
            self.db.insert(
                "versions", version=version, kind=kind, request=request, beta=beta, **times
            )
            if source:
                self.db.set(f"source-{version}", source)
            if counts:
                for node, share in shares(counts).items():
                    self._add_contribution(version, node, share, counts[node])
            self.save_clock()
        return version

    def _add_contribution(self, version: int, node: str, share: float, counts: Counts) -> None:
        key = {"version": version, "node": node}
        rollouts = {"attempts": counts.attempts, "successes": counts.successes}
        self.db.insert("contributions", **key, share=share, size=counts.size, **rollouts)
        if not counts.size:
            return
        stored = self.db.rows("SELECT counts FROM nodes WHERE name = ?", node)[0][0]
        last = Counts.model_validate_json(stored).cohorts
        for cohort in last.keys() | counts.cohorts.keys():
            if change := counts.cohorts.get(cohort, 0) - last.get(cohort, 0):
                self.db.insert("cohort_changes", **key, cohort=cohort, weight=change)
        self.db.rows("UPDATE nodes SET counts = ? WHERE name = ?", counts.model_dump_json(), node)

    def steps(self) -> Iterator[Step]:
        """The history, as influence replay takes it."""
        for row in self.db.rows("SELECT * FROM versions WHERE version > 0 ORDER BY version"):
            statement = "SELECT * FROM contributions WHERE version = ? AND size > 0"
            parts = self.db.rows(statement, row["version"])
            contributions = {p["node"]: self._contribution(p) for p in parts}
            source = self.db.setting(f"source-{row['version']}", 0)
            yield Step(row["kind"], row["beta"], contributions, source)

    def _contribution(self, row: sqlite3.Row) -> Contribution:
        statement = "SELECT cohort, weight FROM cohort_changes WHERE version = ? AND node = ?"
        changes = self.db.rows(statement, row["version"], row["node"])
        return Contribution(row["share"], row["size"], dict(map(tuple, changes)))

    def last_rollouts(self) -> Tally:
        """The verifier's word on the rollouts of the newest round that had any."""
        hits, rollouts = self.db.rows(
            """SELECT TOTAL(successes), TOTAL(attempts) FROM contributions
            WHERE version = (SELECT MAX(version) FROM contributions WHERE attempts > 0)"""
        )[0]
        return Tally(hits=hits, rollouts=rollouts)

    def enrol(self, node: str, store: str) -> None:
        self.db.rows("INSERT OR IGNORE INTO nodes (name, first_store) VALUES (?, ?)", node, store)
        self.db.rows("UPDATE nodes SET store = ? WHERE name = ?", store, node)

    def replaced_stores(self) -> set[str]:
        """The nodes that have come back with another store than they first joined with."""
        return {row[0] for row in self.db.rows("SELECT name FROM nodes WHERE store != first_store")}

    def enrolled(self) -> dict[str, int]:
        """Every node that has ever joined, and the bytes that it has sent."""
        return dict(map(tuple, self.db.rows("SELECT name, uplink_bytes FROM nodes")))

    def count_uplink(self, node: str, size: int) -> None:
        self.db.rows("UPDATE nodes SET uplink_bytes = uplink_bytes + ? WHERE name = ?", size, node)

    def requests(self) -> list[Request]:
        rows = self.db.rows("SELECT record FROM requests ORDER BY id")
        return [Request.model_validate_json(row[0]) for row in rows]

    def save_request(self, request: Request) -> None:
        with self.db.transaction():
            rows = self.db.rows("SELECT record FROM requests WHERE id = ?", request.id)
            if not rows or Request.model_validate_json(rows[0][0]).order() != request.order():
                self.db.set("epoch", self.epoch + 1)
            self.db.rows(
                """INSERT INTO requests (id, record) VALUES (?, ?)
                ON CONFLICT (id) DO UPDATE SET record = excluded.record""",
                *(request.id, request.model_dump_json()),
            )

    def purge_files(self) -> None:
        self.files.purge(self.requests(), self.version)

    def deleted_clients(self) -> set[str]:
        selections = (request.selection for request in self.requests())
        return {s.targets[0] for s in selections if s.granularity == "client"}

    def charge(self, request: int, size: int) -> None:
        """Count uplink that there would not have been without a request."""
        statement = "UPDATE requests SET uplink_bytes = uplink_bytes + ? WHERE id = ?"
        self.db.rows(statement, size, request)

    def charged(self, request: int) -> int:
        return int(self.db.rows("SELECT uplink_bytes FROM requests WHERE id = ?", request)[0][0])
