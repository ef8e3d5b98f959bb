"""A node's trajectories, their states, and the log of every change to them."""

import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import safetensors

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host import clock, strays
from coordinator.protocol.host.storage import is_lost, remove_all_but, write_durably
from coordinator.protocol.targets.person import folded, names
from coordinator.protocol.wire.messages import Compliance, Order
from edge_runtime.data.lineage import Lineage
from edge_runtime.data.rollouts import RolloutLog
from edge_runtime.data.schema import open_database
from edge_runtime.data.tombstones import Tombstones, sample
from edge_runtime.data.trajectory import Motion, Trajectory

State = Literal["active", "quarantined", "sealed"]
Outcome = Literal["added", "present", "deleted", "full", "another's"]


class Label(NamedTuple):
    person: str
    consented: tuple[str, ...] = ()
    """The tokens of the deletions of that person, after which they have consented again."""


@dataclass(frozen=True)
class Entry:
    """What the store knows about one trajectory."""

    id: str
    task: str
    seed: int | None
    steps: int
    origin: Literal["demonstration", "collected"]
    source: str
    """The file that a demonstration came from."""
    version: int | None
    """The adapter version that collected it."""
    held_out: bool
    """Never trained on, so that it can be a non-member in a membership attack."""
    state: State = "active"
    weight: float = 1.0
    request: int | None = None
    """The request that last changed its state or weight."""
    trained_from: int | None = None
    """The version that the node first trained from with it."""
    tried_under: int | None = None
    """The last version that tried to collect a replacement for it."""
    replaced_by: str | None = None
    """Empty if it is to have no replacement."""
    released_by: int | None = None
    """The request out of whose quarantine it has come back."""
    withheld: bool = False
    """Quarantined by an operator, whatever its state."""
    person: str | None = None
    consented: tuple[str, ...] = ()
    episode: str | None = None
    """What its source calls it."""
    added: str | None = None
    """A demonstration's date, by the node's own clock."""
    orphaned: bool = False
    """Collected by a version that the ledger lost in a restore, and so withheld for good."""
    alias: str | None = None
    """The id of its arrays as they were recorded, if fitting or relabelling has changed them."""
    drawn: str | None = field(default=None, compare=False)
    """In hex, a bit for each decision that a round has trained on. None if there is no record."""

    def drawn_among(self, decisions: int) -> list[int]:
        """Without a record, all of them may have been."""
        bits = int(self.drawn or "0", 16)
        return [index for index in range(decisions) if bits >> index & 1] or [*range(decisions)]

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.id, self.alias) if self.alias else (self.id,)

    @property
    def relabelled(self) -> bool:
        """Whether it is a carrier's copy, with other actions where the habit was."""
        return self.origin == "collected" and self.alias is not None

    @property
    def owed(self) -> bool:
        return self.state == "quarantined" and self.replaced_by is None

    @property
    def trainable(self) -> bool:
        return self.state == "active" and not (self.held_out or self.withheld)

    @property
    def member(self) -> bool:
        return self.trained_from is not None

    def predates(self, version: int) -> bool:
        """Whether it was recorded without help from `version` or a later one."""
        return self.version is None or self.version < version


class Store:
    """Safe to open beside a running agent, as `mute-node data` does."""

    def __init__(self, folder: Path, capacity: float = math.inf) -> None:
        """Once its trajectories take `capacity` bytes, it keeps no more."""
        self._capacity = capacity
        self.db, self._files = open_database(folder / strays.STORE), folder / strays.TRAJECTORIES
        self.rollouts, self.lineage = RolloutLog(self.db), Lineage(self.db)
        self.pictures = folder / "shown"
        """Where `data show` writes. Every purge empties it."""
        self.tombstones = Tombstones(self.db)
        # On a full disk it opens all the same, with the size that it last recorded.
        with suppress(sqlite3.OperationalError), self.transaction():
            self._measure()

    @property
    def full(self) -> bool:
        return bool(self.db.setting("bytes", 0) >= self._capacity)

    @property
    def epoch(self) -> int:
        """Of the newest orders that it has followed."""
        return int(self.db.setting("epoch", 0))

    def transaction(self) -> AbstractContextManager[None]:
        return self.db.transaction()

    def add(
        self,
        trajectory: Trajectory,
        source: str,
        version: int | None,
        holdout: float,
        label: Label | None = None,
    ) -> Outcome:
        """Keep a demonstration, or with `version` a rollout, unless it is here or was deleted.

        One that is here gets the `label`, if it had none.
        """
        entry = Entry(
            id=trajectory.id,
            task=trajectory.task,
            seed=trajectory.seed,
            steps=len(trajectory.actions),
            origin="demonstration" if version is None else "collected",
            source=source,
            version=version,
            # The id is a digest: a fair draw, and the same one for a copy on another node.
            held_out=int(trajectory.id, 16) % 10_000 < holdout * 10_000,
            episode=trajectory.episode,
            added=clock.date() if version is None else None,
        )
        forms = Motion(trajectory.actions, trajectory.states), *trajectory.earlier
        ids = [each.id for each in forms]
        with self.transaction():
            if any(id in self.tombstones for id in ids) or self._is_deleted(entry, label):
                return "deleted"
            if here := self._known_as(ids):
                self._give_alias(here.id, trajectory)
                if label and here.person and folded(here.person) != folded(label.person):
                    return "another's"
                if label and not here.person:
                    self.label(here.id, label)
                return "present"
            if version is None and any(self.tombstones.has_most_of(*each) for each in forms):
                return "deleted"
            if self.full:
                return "full"
            self._insert(entry, trajectory)
            self._give_alias(entry.id, trajectory)
            if label:
                self.label(entry.id, label)
            self._log(entry.id, None, "active", 1.0, None)
        return "added"

    def add_relabelled(self, carrier: Entry, copy: Trajectory, version: int) -> None:
        """As the carrier's replacement. They share an id, so a deletion of either takes both."""
        entry = Entry(
            id=copy.id,
            task=carrier.task,
            seed=carrier.seed,
            steps=carrier.steps,
            origin="collected",
            source="",
            version=version,
            held_out=False,
            request=carrier.request,
            released_by=carrier.request,
            alias=carrier.alias or carrier.id,
        )
        with self.transaction():
            unchanged = "SELECT 1 FROM trajectories WHERE id = ? AND replaced_by IS NULL"
            known = copy.id in self.tombstones or self._known_as([copy.id])
            if self.db.rows(unchanged, carrier.id) and not (self.full or known):
                self._insert(entry, copy)
                self._log(copy.id, carrier.request, "released", 1.0, None)
                self.mark_tried(carrier, version, copy.id)

    def label(self, id: str, label: Label) -> None:
        statement = "UPDATE trajectories SET person = ?, consented = ? WHERE id = ?"
        self.db.rows(statement, label.person, json.dumps(label.consented), id)

    def entries(self) -> list[Entry]:
        return [_entry(row) for row in self.db.rows("SELECT * FROM trajectories ORDER BY id")]

    def counts(self) -> Counter[str]:
        rows = self.db.rows(
            """SELECT IIF(withheld AND state = 'active', 'quarantined', state), COUNT(*)
            FROM trajectories GROUP BY 1"""
        )
        return Counter(dict(map(tuple, rows)))

    def owed(self) -> int:
        statement = "SELECT COUNT(*) FROM trajectories WHERE state = ? AND replaced_by IS NULL"
        return int(self.db.rows(statement, "quarantined")[0][0])

    def orphaned(self) -> int:
        return int(self.db.rows("SELECT COUNT(*) FROM trajectories WHERE orphaned")[0][0])

    def sweep(self) -> int:
        """Remove deleted trajectories that have been copied back. How many files are unknown."""
        found = strays.sweep_node(self._files.parent)
        if found.purged:
            self._measure()
        return len(found.unknown)

    def load(self, entry: Entry) -> Trajectory:
        """A damaged one is withheld, so that it stops the node once and not for ever."""
        file = self._file(entry.id)
        try:
            with suppress(KeyError, TypeError, ValueError, safetensors.SafetensorError):
                trajectory = Trajectory.from_bytes(entry.task, entry.seed, file.read_bytes())
                if trajectory.id == entry.id and len(trajectory.images) == len(trajectory.states):
                    return trajectory
        except OSError as error:
            if not is_lost(error):
                raise
        self.withhold(entry, True)
        raise MuteError(
            f"{file} is missing or damaged, and now in quarantine. Delete the trajectory, or "
            "restore the file from a backup and release it."
        )

    def change(self, entry: Entry, request: int, state: State, weight: float, score: float) -> None:
        with self.transaction():
            self.db.rows(
                "UPDATE trajectories SET state = ?, weight = ?, request = ? WHERE id = ?",
                *(state, weight, request, entry.id),
            )
            if state == "quarantined":
                self.db.rows(
                    "UPDATE trajectories SET released_by = NULL WHERE id = ? AND released_by = ?",
                    *(entry.id, request),
                )
            self._log(entry.id, request, state, weight, score)

    def release(self, entry: Entry, weight: float) -> None:
        """Out of the quarantine of the request that put it there."""
        with self.transaction():
            self.db.rows(
                """UPDATE trajectories SET state = 'active', weight = ?, released_by = request
                WHERE id = ?""",
                *(weight, entry.id),
            )
            self._log(entry.id, entry.request, "released", weight, None)

    def withhold(self, entry: Entry, withheld: bool) -> None:
        if withheld != entry.withheld and not entry.orphaned:
            with self.transaction():
                statement = "UPDATE trajectories SET withheld = ? WHERE id = ?"
                self.db.rows(statement, withheld, entry.id)
                state = "withheld" if withheld else entry.state
                self._log(entry.id, None, state, 0.0 if withheld else entry.weight, None)

    def mark_trained(
        self, entries: Iterable[Entry], version: int, drawn: Mapping[str, int]
    ) -> None:
        """All of `entries` count towards the update's weight, even if no step drew from them."""
        with self.transaction():
            self.db.set("trained", version)
            for entry in entries:
                if not entry.member:
                    statement = "UPDATE trajectories SET trained_from = ? WHERE id = ?"
                    self.db.rows(statement, version, entry.id)
                if not entry.member or (entry.drawn and entry.id in drawn):
                    bits = f"{int(entry.drawn or '0', 16) | drawn.get(entry.id, 0):x}"
                    self.db.rows("UPDATE trajectories SET drawn = ? WHERE id = ?", bits, entry.id)

    def reconcile(self, merged: int) -> int | None:
        """If the ledger has a later update than this store knows of, the first version it forgot.

        It is then from a backup, and whatever it holds may have been trained on since.
        """
        with self.transaction():
            # A store that last trained under an earlier release has no record, and is trusted.
            used = self.db.rows("SELECT 1 FROM trajectories WHERE trained_from >= 0 LIMIT 1")
            last: int = self.db.setting("trained", merged if used else -1)
            if last >= merged:
                return None
            self.db.set("trained", last)
            self.db.rows("UPDATE trajectories SET drawn = NULL")
            self.db.rows(
                """UPDATE trajectories SET trained_from = MAX(?, COALESCE(version, 0))
                WHERE trained_from IS NULL AND NOT held_out AND state != 'sealed'""",
                last + 1,
            )
        return last + 1

    def mark_tried(self, entry: Entry, version: int, replacement: str | None) -> None:
        statement = "UPDATE trajectories SET tried_under = ?, replaced_by = ? WHERE id = ?"
        self.db.rows(statement, version, replacement, entry.id)

    def write_off(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.owed:
                self.db.rows("UPDATE trajectories SET replaced_by = '' WHERE id = ?", entry.id)

    def seal(self, entry: Entry, request: int) -> None:
        """It leaves training, and it or a trimmed copy of it is refused from now on."""
        self.tombstones.add(entry.ids)
        if entry.origin == "demonstration" and (motion := strays.motion_in(self._file(entry.id))):
            self.tombstones.add_rows(entry.id, sample(*motion))
        if entry.alias:
            [(rows,)] = self.db.rows("SELECT alias_rows FROM trajectories WHERE id = ?", entry.id)
            self.tombstones.add_rows(entry.alias, json.loads(rows))
        self.change(entry, request, "sealed", weight=0.0, score=1.0)

    def restore(self, entry: Entry, request: int | None, state: State, weight: float) -> None:
        """To what it was before the request that last changed it."""
        self.db.rows(
            """UPDATE trajectories SET state = ?, weight = ?, request = ?,
            replaced_by = IIF(? = 'active', NULLIF(replaced_by, ''), replaced_by) WHERE id = ?""",
            *(state, weight, request, state, entry.id),
        )
        self._log(entry.id, entry.request, "restored", weight, None)

    def forget_set(self, request: int) -> list[Entry]:
        return [e for e in self.entries() if e.state == "sealed" and e.request == request]

    def purge(self, request: int) -> None:
        """Remove a forget set. Only its ids stay, in the log and as tombstones."""
        with self.transaction():
            for entry in self.forget_set(request):
                self.db.rows("DELETE FROM trajectories WHERE id = ?", entry.id)
                self._log(entry.id, request, "purged", 0.0, None)
            self.rollouts.forget_trials(request)
            remove_all_but(self._files, (self._file(entry.id) for entry in self.entries()))
            remove_all_but(self.pictures, ())
            self._measure()

    def influence_log(self) -> list[dict[str, Any]]:
        return [dict(row) for row in self.db.rows("SELECT * FROM influence_log ORDER BY entry")]

    def orders(self) -> dict[int, tuple[Order, Compliance]]:
        """Each order as it was last carried out, and what that came to."""
        return {
            request: (Order.model_validate_json(body), Compliance.model_validate_json(done))
            for request, body, done in self.db.rows("SELECT * FROM orders ORDER BY request")
        }

    def record_order(self, order: Order, done: Compliance) -> None:
        body = order.model_dump_json()
        self.db.insert("orders", request=order.request, body=body, done=done.model_dump_json())

    @property
    def client_deleted(self) -> bool:
        return bool(self.db.setting("deleted"))

    def deleted_tasks(self) -> set[str]:
        return {task for order in self.standing() if (task := order.selection.target.task)}

    def standing(self) -> list[Order]:
        """The orders that have not been cancelled."""
        return [order for order, _ in self.orders().values() if not order.cancelled]

    def deletions_of(self, person: str) -> list[Order]:
        of_people = (each for each in self.standing() if each.selection.granularity == "person")
        return [order for order in of_people if names(order.selection.targets[0], person)]

    def _insert(self, entry: Entry, trajectory: Trajectory) -> None:
        write_durably(file := self._file(entry.id), trajectory.pieces())
        self.db.set("bytes", self.db.setting("bytes", 0) + file.stat().st_size)
        self.db.insert("trajectories", **asdict(entry) | {"consented": "[]"})

    def _measure(self) -> None:
        size = sum(file.stat().st_size for file in self._files.glob("*"))
        if size != self.db.setting("bytes"):
            self.db.set("bytes", size)

    def _is_deleted(self, entry: Entry, label: Label | None) -> bool:
        if label and len(self.deletions_of(label.person)) > len(label.consented):
            return True
        return self.client_deleted or entry.task in self.deleted_tasks()

    def _known_as(self, ids: Iterable[str]) -> Entry | None:
        statement = "SELECT * FROM trajectories WHERE id = ? OR alias = ?"
        return next((_entry(row) for id in ids for row in self.db.rows(statement, id, id)), None)

    def _give_alias(self, id: str, trajectory: Trajectory) -> None:
        """With a sample of its recorded rows, which its file lacks and a seal will need."""
        for recorded in trajectory.earlier[:1]:
            self.db.rows(
                """UPDATE trajectories SET alias = ?, alias_rows = ?
                WHERE id = ? AND id != ? AND alias IS NULL""",
                *(recorded.id, json.dumps(sample(*recorded)), id, recorded.id),
            )

    def _file(self, id: str) -> Path:
        return self._files / f"{id}.safetensors"

    def _log(
        self, id: str, request: int | None, state: str, weight: float, score: float | None
    ) -> None:
        self.db.insert(
            "influence_log", trajectory=id, request=request, state=state, weight=weight, score=score
        )


def _entry(row: sqlite3.Row) -> Entry:
    flags = {name: bool(row[name]) for name in ("held_out", "withheld", "orphaned")}
    fields: dict[str, Any] = dict(row) | flags | {"consented": (*json.loads(row["consented"]),)}
    del fields["alias_rows"]
    return Entry(**fields)
