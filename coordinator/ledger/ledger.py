"""The coordinator's durable record: versions, who contributed to each, and requests."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from coordinator.deletion.request import Request
from coordinator.ledger import chain, schema
from coordinator.ledger.files import TensorFiles
from coordinator.method.contributions import Contributions
from coordinator.method.influence import Kind, Step
from coordinator.protocol.host.storage import Database
from coordinator.protocol.wire import panel
from coordinator.protocol.wire.codec import Adapter
from coordinator.protocol.wire.messages import Counts, Tally


class Ledger:
    def __init__(self, folder: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self.folder = folder
        self.files = TensorFiles(folder, lambda version: chain.linked_adapter(self.db, version))
        self.db: Database = schema.open_database(self.file(folder), self.files)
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
        """`source` is the version that a rewind copies."""
        with self.db.transaction():
            version, now = self.version + 1, self.now()
            digest = self.files.save_version(version, adapter)
            times = {"started_s": now if started_s is None else started_s, "finished_s": now}
            origin = {"kind": kind, "request": request, "source": source}
            self.db.insert("versions", version=version, beta=beta, **origin, **times)
            if counts:
                self._add_contributions(version, counts)
            chain.link_version(self.db, version, digest)
            self.save_clock()
        return version

    def _add_contributions(self, version: int, counts: Mapping[str, Counts]) -> None:
        stored = dict(map(tuple, self.db.rows("SELECT name, counts FROM nodes")))
        trained = [node for node, each in counts.items() if each.size]
        last = {node: Counts.model_validate_json(stored[node]) for node in trained}
        schema.write_contributions(self.db, version, Contributions.of(counts, last))
        for node in trained:
            now = counts[node].model_dump_json()
            self.db.rows("UPDATE nodes SET counts = ? WHERE name = ?", now, node)

    def steps(self) -> Iterator[Step]:
        """The history, as influence replay takes it."""
        return schema.read_steps(self.db)

    def last_rollouts(self) -> Tally:
        """The verifier's word on the rollouts of the newest round that had any."""
        rows = self.db.rows(
            "SELECT successes, attempts FROM contributions WHERE attempts > 0 "
            "ORDER BY version DESC LIMIT 1"
        )
        hits, rollouts = rows[0] if rows else (0, 0)
        return Tally(hits=hits, rollouts=rollouts)

    def enrol(self, node: str, store: str) -> None:
        self.db.rows("INSERT OR IGNORE INTO nodes (name, first_store) VALUES (?, ?)", node, store)
        self.db.rows("UPDATE nodes SET store = ? WHERE name = ?", store, node)

    def replaced_stores(self) -> set[str]:
        """The nodes that have come back with another store than they first joined with."""
        return {row[0] for row in self.db.rows("SELECT name FROM nodes WHERE store != first_store")}

    def last_trained(self) -> dict[str, int]:
        """By node, the version that its last merged update was built on."""
        rows = self.db.rows("SELECT nodes, MAX(version) FROM contributions GROUP BY 1 ORDER BY 2")
        return {node: version - 1 for nodes, version in rows for node in json.loads(nodes)}

    def restored(self) -> dict[str, int]:
        """Nodes that have come back from a backup, each with the first version that it forgot."""
        return dict(json.loads(self.db.setting("restored", "{}")))

    def note_restored(self, node: str, forgotten_from: int) -> None:
        known = self.restored()
        known[node] = min(forgotten_from, known.get(node, forgotten_from))
        self.db.set("restored", json.dumps(known))

    def enrolled(self) -> dict[str, int]:
        """Every node that has ever joined, and the bytes that it has sent."""
        return dict(map(tuple, self.db.rows("SELECT name, uplink_bytes FROM nodes")))

    def count_uplink(self, node: str, size: int) -> None:
        self.db.rows("UPDATE nodes SET uplink_bytes = uplink_bytes + ? WHERE name = ?", size, node)

    def requests(self) -> list[Request]:
        rows = self.db.rows("SELECT record FROM requests ORDER BY id")
        return [Request.model_validate_json(row[0]) for row in rows]

    def save_request(self, request: Request) -> None:
        record = request.model_dump_json()
        with self.db.transaction():
            rows = self.db.rows("SELECT record FROM requests WHERE id = ?", request.id)
            if rows and rows[0][0] == record:
                return
            if not rows or Request.model_validate_json(rows[0][0]).order() != request.order():
                self.db.set("epoch", self.epoch + 1)
            self.db.rows(
                """INSERT INTO requests (id, record) VALUES (?, ?)
                ON CONFLICT (id) DO UPDATE SET record = excluded.record""",
                *(request.id, record),
            )
            chain.link_request(self.db, request.id)

    def panel(self, requests: Iterable[Request]) -> Adapter:
        """The witnesses of those of `requests` that have all of theirs, for a job to bring."""
        newest = len(self.requests())
        ready = (
            each
            for each in requests
            if each.scratch_as_of == newest and not each.purging
            if {*each.holders} <= each.standouts.keys() and {*each.particular} <= {*each.fitted}
        )
        return panel.pack({r.id: self.files.witnesses(r.id, r.particular) for r in ready})

    def purge_files(self) -> None:
        self.files.purge(self.requests(), self.version)

    def deleted_clients(self) -> set[str]:
        selections = (request.selection for request in self.requests())
        return {s.targets[0] for s in selections if s.granularity == "client"}

    def retired(self) -> dict[str, str]:
        """Nodes that are no longer waited for, each with the operator who said so."""
        return dict(json.loads(self.db.setting("retired", "{}")))

    def save_retired(self, retired: Mapping[str, str]) -> None:
        self.db.set("retired", json.dumps(retired))

    def departed(self) -> set[str]:
        """Nodes that take no further part in training."""
        return self.deleted_clients() | self.retired().keys()

    def charge(self, request: int, size: int) -> None:
        """Count uplink that there would not have been without a request."""
        statement = "UPDATE requests SET uplink_bytes = uplink_bytes + ? WHERE id = ?"
        self.db.rows(statement, size, request)

    def charged(self, request: int) -> int:
        return int(self.db.rows("SELECT uplink_bytes FROM requests WHERE id = ?", request)[0][0])

    def charged_adapters(self, request: int) -> float:
        """`charged`, in adapters. 0 while there is none to measure by."""
        size = self.files.adapter_bytes()
        return self.charged(request) / size if size else 0.0
