"""A deletion request, as the ledger keeps it."""

import json
from enum import IntEnum
from typing import Any

from pydantic import BaseModel, Field, model_validator

from coordinator.deletion import earlier_requests, methods
from coordinator.deletion.transitions import TRANSITIONS, Stage, State
from coordinator.method.evidence import Evidence
from coordinator.method.scheduling.forecast import Schedule
from coordinator.method.statistics import Estimate
from coordinator.method.verdict import Behaviour, Utility
from coordinator.protocol.wire.lineage import Origin
from coordinator.protocol.wire.messages import Compliance, Order, Selection

_PARTS = "reach", "evidence", "attempt", "outcome"


class Progress(IntEnum):
    """Of two records of one request, the one that is further on counts."""

    ACCEPTED = 0
    CANCELLED = 1
    ERASED = 2
    PURGED = 3

    @classmethod
    def of(cls, cancelled: bool, erased: bool, purged: bool) -> "Progress":
        return cls(max(cls.CANCELLED * cancelled, cls.ERASED * erased, cls.PURGED * purged))


class Dates(BaseModel):
    """In UTC, by the coordinator's clock. An earlier release kept none."""

    requested: str | None = None
    sealed: str | None = None
    purged: str | None = None
    closed: str | None = None


class Reach(BaseModel):
    """The nodes that a request concerns, and what each has done about it."""

    suspects: list[str]
    """Nodes that hold forget data, or may. Tracing waits for them."""
    confirmers: list[str]
    """Nodes that must confirm the purge."""
    unasked: list[str]
    """Nodes that have never joined, or have left the config."""
    digests: list[str]
    surveyed: dict[str, int] = {}
    """How many trajectories each suspect held of it when it was accepted."""
    compliance: dict[str, Compliance] = {}
    traced_arrivals: int = 0
    lost: list[str] = []
    """Nodes that may have trained on forget data, and can no longer say."""
    restored: dict[str, int] = {}
    """Nodes from a backup that may have lost some of it, each with the first version it forgot."""
    retired: dict[str, str] = {}
    """Nodes that had not confirmed, and that it does not wait for, with who retired each."""
    in_time: list[str] = []
    """The holders that were known when the erasure began."""
    reviewed: list[str] = []
    """Nodes that have released what the evidence allows."""

    @property
    def involved(self) -> list[str]:
        sealing = (node for node, done in self.compliance.items() if done.sealed)
        return sorted({*self.confirmers, *sealing})

    def confirmed_by(self, node: str) -> bool:
        return node in self.compliance and self.compliance[node].purged

    def may_hold_data(self, node: str) -> bool:
        done = self.compliance.get(node)
        return bool(done.sealed) if done else node in self.suspects

    @property
    def unconfirmed(self) -> list[str]:
        awaited = (node for node in self.involved if node not in self.retired)
        return [node for node in awaited if not self.confirmed_by(node)]


class Attempt(BaseModel):
    """One pass from the erasure to the audit. A setback begins a new one."""

    schedule: Schedule | None = None
    erasure_steps: dict[str, int] = {}
    erasing_version: int | None = None
    """What the holder whose turn it is was given."""
    erased_version: int | None = None
    rewound_to: int | None = None
    watch_from: int | None = None
    audited_version: int | None = None


class Outcome(BaseModel):
    behaviour: Behaviour = "inconclusive"
    utility: Utility = "unclear"
    irr: Estimate | None = None
    limits: dict[str, float] = {}
    by_paths: bool = False
    """An earlier release gave the verdict."""
    reasons: list[str] = []
    """Why it fails."""
    releases_undone: bool = False
    """The behaviour remained, so what the review had taken for clean is not trusted."""
    purge_below: int | None = None
    """Set when the purge begins: the shaped versions up to this one go."""
    shared_with: list[int] = []
    """Earlier requests that had sealed some of its data."""
    cancelled_as_of: int | None = None
    """The newest request when it was cancelled."""


class Summary(Selection):
    request: int
    method: str
    state: State
    stage: Stage


class Request(BaseModel):
    """Once it is accepted, only the loop's thread changes it, unless it is cancelled."""

    id: int
    token: str
    """Chosen by the shell, so that a command that is delivered twice makes one request."""
    operator: str
    selection: Selection
    method_name: str = Field(alias="method")
    version: int
    """The newest version when it was accepted. No later one is trained on the forget set."""
    round: int
    deadline_s: float
    """On the ledger's clock."""
    follows: int | None = None
    """The failed request for the same data that this rewind makes good."""
    reference: str | None = None
    dates: Dates = Dates()
    doubtful_dates: list[str] = []
    """Those that a clock gave which was not known to be synchronised."""
    reapplied: bool = False
    """A restore had undone it, and a rewind makes that good."""
    shaped_before: int | None = None
    """The first version that it was traced to before that restore."""
    replaced_method: str | None = None
    """What was asked for, if nothing was left to do it with."""
    stage: Stage = Field(default="seal", frozen=True)
    gamma: list[float] = []
    setbacks: list[str] = []
    """Why an audit failed, each time that containment was tightened and the erasure repeated."""
    reach: Reach
    evidence: Evidence = Evidence()
    attempt: Attempt = Attempt()
    outcome: Outcome = Outcome()

    @model_validator(mode="before")
    @classmethod
    def _in_parts(cls, record: dict[str, Any]) -> dict[str, Any]:
        """The stored record is flat, and each part takes its own fields from it."""
        record = earlier_requests.upgraded(record) if "witnesses" in record else record
        return dict.fromkeys(_PARTS, record) | record

    def model_post_init(self, _: object) -> None:
        self.evidence.of_a_task = self.deleted_task is not None

    def stored(self) -> str:
        record = self.model_dump(mode="json", by_alias=True)
        for part in _PARTS:
            record |= record.pop(part)
        return json.dumps(record, separators=(",", ":"))

    def move(self, event: str) -> None:
        """The only way to change the stage."""
        stages, following = TRANSITIONS[event]
        assert self.stage in stages, f"{event!r} cannot happen in the {self.stage} stage"
        vars(self)["stage"] = following

    def cancel(self, how: str, newest_request: int) -> None:
        self.outcome.cancelled_as_of, self.gamma = newest_request, []
        self.outcome.reasons = [f"The request was cancelled {how}. Nothing was deleted."]
        self.move("cancelled")

    def undated(self, stored: "Request | None") -> list[str]:
        """What has come about since it was `stored`. An earlier release kept no dates."""
        earlier = stored._events() if stored and not self.dates.requested else set()
        return sorted(e for e in self._events() - earlier if getattr(self.dates, e) is None)

    def date(self, event: str, date: str, synchronised: bool) -> None:
        setattr(self.dates, event, date)
        self.doubtful_dates = self.doubtful_dates + [event] * (not synchronised)

    def _events(self) -> set[str]:
        sealed = self.reach.compliance.keys() >= {*self.reach.suspects} and not self.cancelled
        events = {"sealed": sealed, "purged": self.purged, "closed": self.stage == "closed"}
        return {event for event, happened in events.items() if happened}

    @property
    def origin(self) -> Origin:
        return Origin(
            token=self.token,
            operator=self.operator,
            method=self.method_name,
            reference=self.reference,
            requested=self.dates.requested,
            clock_synchronised="requested" not in self.doubtful_dates,
        )

    @property
    def progress(self) -> Progress:
        attempt = self.attempt
        erased = attempt.erased_version is not None or bool(attempt.erasure_steps or self.setbacks)
        return Progress.of(self.cancelled, erased, self.purging or self.reapplied)

    @property
    def purged(self) -> bool:
        """Whether every node that may have held the data has said that it is gone."""
        stranded = any(map(self.reach.may_hold_data, self.reach.retired))
        return self.purging and not self.reach.unconfirmed and not stranded

    @property
    def method(self) -> methods.Method:
        return methods.named(self.method_name)

    @property
    def state(self) -> State:
        if self.stage == "closed":
            return "failed" if self.outcome.reasons else "verified"
        return "pending" if self.attempt.watch_from is None else "watching"

    @property
    def purging(self) -> bool:
        return self.outcome.purge_below is not None

    @property
    def cancelled(self) -> bool:
        return self.outcome.cancelled_as_of is not None

    @property
    def live(self) -> bool:
        """Whether its forget set is still there to work with."""
        return not (self.purging or self.cancelled)

    @property
    def shaped_from(self) -> int | None:
        """The first version that the forget set shaped, if it has been traced to any."""
        return next((version for version, share in enumerate(self.gamma) if share > 0), None)

    @property
    def shaped_nothing(self) -> bool:
        """Once it has been traced, whether all that it needs is a purge."""
        return self.shaped_from is None and not (self.follows and self.version > 0)

    @property
    def purged_versions(self) -> range:
        """Empty until the purge begins."""
        rewound_to, end = self.attempt.rewound_to, self.outcome.purge_below or 0
        firsts = self.shaped_from, None if rewound_to is None else rewound_to + 1
        return range(min((each for each in firsts if each), default=end), end)

    @property
    def versions_in_use(self) -> set[int | None]:
        return {self.version, self.attempt.erasing_version, self.attempt.audited_version}

    @property
    def holders(self) -> list[str]:
        """The nodes that trained a merged update on forget data."""
        return sorted(
            node
            for node, done in self.reach.compliance.items()
            if any(arrival.trained_from < self.version for arrival in done.arrivals)
        )

    @property
    def deleted_task(self) -> str | None:
        return self.selection.target.task

    @property
    def examined(self) -> bool:
        """Whether a trajectory in which its witnesses find nothing may be taken as clean."""
        known = [self.evidence.standouts.get(node, "unknown") != "unknown" for node in self.holders]
        return any(known) if self.deleted_task else all(known)

    def can_score(self, newest_request: int) -> bool:
        """Whether it has all its witnesses, made since the newest request."""
        seen = self.evidence
        whole = {*self.holders} <= seen.standouts.keys() and {*seen.particular} <= {*seen.fitted}
        return whole and seen.scratch_as_of == newest_request and self.live

    def may_cover(self, node: str, done: Compliance) -> bool:
        """Whether data that the node has lost, and so has not sealed, may be of the forget set."""
        fewer = done.sealed < self.reach.surveyed.get(node, 0)
        suspect = self.reapplied and (done.sealed > 0 or node in self.reach.suspects)
        return fewer or suspect or self.selection.target.may_be_on(node)

    def summary(self) -> Summary:
        progress = {"method": self.method_name, "state": self.state, "stage": self.stage}
        what = {"granularity": self.selection.granularity, "targets": self.selection.target.shown}
        return Summary.model_validate({"request": self.id, **what, **progress})

    def order(self) -> Order:
        method, attempt = self.method, self.attempt
        gamma = tuple(self.gamma) if method.contains else ()
        if attempt.rewound_to is not None and attempt.erased_version is not None:
            gamma = tuple(float(v > attempt.rewound_to) for v in range(attempt.erased_version))
        return Order(
            request=self.id,
            selection=self.selection,
            digests=tuple(self.reach.digests),
            gamma=gamma,
            erased=attempt.erased_version is not None,
            strict=method.exact or bool(self.setbacks) or self.outcome.releases_undone,
            exact=method.exact,
            purge=self.purging or self.reapplied,
            cancelled=self.cancelled,
            origin=self.origin,
        )
