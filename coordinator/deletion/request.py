"""A deletion request, as the ledger keeps it."""

from typing import Any, Literal

from pydantic import BaseModel, model_validator

from coordinator.deletion import earlier_requests
from coordinator.method.scheduling.forecast import Schedule
from coordinator.method.standout import Standout
from coordinator.method.statistics import Estimate, Sample, leakage, pooled
from coordinator.protocol.wire.messages import (
    Attack,
    Compliance,
    Examined,
    Order,
    Selection,
    Sighting,
    Tally,
)

Method = Literal["mute", "retrain", "rewind"]
Stage = Literal["seal", "baseline", "erase", "repair", "watch", "audit", "purge", "closed"]
State = Literal["pending", "watching", "verified", "failed"]
Behaviour = Literal["removed", "exact", "none_found", "remains", "inconclusive"]
Utility = Literal["kept", "reduced", "unclear"]
When = Literal["before", "floor", "after"]


class Measurement(BaseModel):
    """One adapter, as the nodes found it."""

    success: Sample | None = None
    fsr: Sample = Sample()
    findings: dict[str, Examined] = {}
    """From each holder's stored frames."""

    @property
    def sr(self) -> float | None:
        return self.success.rate if self.success else None

    @property
    def attacks(self) -> list[Attack]:
        return [each.attack for each in self.findings.values() if each.attack]

    @property
    def bli(self) -> Estimate | None:
        return leakage(self.attacks)


class Request(BaseModel):
    """Once it is accepted, only the loop's thread changes it."""

    id: int
    token: str
    """Chosen by the shell, so that a command that is delivered twice makes one request."""
    operator: str
    selection: Selection
    method: Method
    version: int
    """The newest version when it was accepted. No later one is trained on the forget set."""
    round: int
    deadline_s: float
    """On the ledger's clock."""
    suspects: list[str]
    """Nodes that hold forget data, or may. Tracing waits for them."""
    confirmers: list[str]
    """Nodes that must confirm the purge."""
    unasked: list[str]
    """Nodes that have never joined, or have left the config."""
    lost: list[str] = []
    """Nodes that may have trained on forget data, and can no longer say."""
    surveyed: dict[str, int] = {}
    """How many trajectories each suspect held of it when it was accepted."""
    restored: dict[str, int] = {}
    """Nodes from a backup that may have lost some of it, each with the first version it forgot."""
    retired: dict[str, str] = {}
    """Nodes that had not confirmed, and that it does not wait for, with who retired each."""
    digests: list[str]
    follows: int | None = None
    """The failed request for the same data that this rewind makes good."""
    stage: Stage = "seal"
    compliance: dict[str, Compliance] = {}
    gamma: list[float] = []
    traced_arrivals: int = 0
    scratch_as_of: int | None = None
    """The newest request when the scratch adapter was trained."""
    scratch_rounds: int = 0
    fitted: list[str] = []
    """The holders that have fitted a witness to that scratch adapter."""
    sightings: dict[str, Sighting] = {}
    standouts: dict[str, Standout] = {}
    in_time: list[str] = []
    """The holders that were known when the erasure began."""
    schedule: Schedule | None = None
    setbacks: list[str] = []
    """Why an audit failed, each time that containment was tightened and the erasure repeated."""
    erasure_steps: dict[str, int] = {}
    erasing_version: int | None = None
    """What the holder whose turn it is was given."""
    erased_version: int | None = None
    rewound_to: int | None = None
    audited_version: int | None = None
    purge_below: int | None = None
    """Set when the purge begins: the shaped versions up to this one go."""
    watch_from: int | None = None
    canaries: dict[int, Tally] = {}
    """By watched version, how many of its ordinary rollouts showed the habit."""
    reviewed: list[str] = []
    """Nodes that have released what the evidence allows."""
    relearned_as_of: int | None = None
    """The newest request when the relearning probe's adapter was trained."""
    relearned: Measurement = Measurement()
    before: Measurement = Measurement()
    floor: Measurement = Measurement()
    after: Measurement = Measurement()
    irr: Estimate | None = None
    behaviour: Behaviour = "inconclusive"
    utility: Utility = "unclear"
    by_paths: bool = False
    """An earlier release gave the verdict."""
    limits: dict[str, float] = {}
    shared_with: list[int] = []
    """Earlier requests that had sealed some of its data."""
    reasons: list[str] = []
    """Why it fails."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, record: Any) -> Any:
        return earlier_requests.upgraded(record) if "witnesses" in record else record

    @property
    def state(self) -> State:
        if self.stage == "closed":
            return "failed" if self.reasons else "verified"
        return "pending" if self.watch_from is None else "watching"

    @property
    def purging(self) -> bool:
        return self.purge_below is not None

    @property
    def shaped_from(self) -> int | None:
        """The first version that the forget set shaped, if it has been traced to any."""
        return next((version for version, share in enumerate(self.gamma) if share > 0), None)

    @property
    def purged_versions(self) -> range:
        """Empty until the purge begins."""
        firsts = self.shaped_from, None if self.rewound_to is None else self.rewound_to + 1
        end = self.purge_below or 0
        return range(min((each for each in firsts if each), default=end), end)

    @property
    def versions_in_use(self) -> set[int | None]:
        return {self.version, self.erasing_version, self.audited_version}

    @property
    def holders(self) -> list[str]:
        """The nodes that trained a merged update on forget data."""
        return sorted(
            node
            for node, done in self.compliance.items()
            if any(arrival.trained_from < self.version for arrival in done.arrivals)
        )

    @property
    def deleted_task(self) -> str | None:
        return self.selection.targets[0] if self.selection.granularity == "task" else None

    @property
    def particular(self) -> list[str]:
        """The holders whose data has a behaviour of its own."""
        return sorted(node for node, each in self.standouts.items() if each == "particular")

    @property
    def has_habit(self) -> bool:
        """Whether FSR has something to count."""
        return bool(self.deleted_task or self.particular)

    @property
    def examined(self) -> bool:
        """Whether a trajectory in which its witnesses find nothing may be taken as clean."""
        known = [self.standouts.get(node, "unknown") != "unknown" for node in self.holders]
        return any(known) if self.deleted_task else all(known)

    def resemblance(self, measurement: Measurement) -> Estimate | None:
        found = measurement.findings.items()
        return pooled((f.resemblance, self.sightings[n].size) for n, f in found if f.resemblance)

    @property
    def involved(self) -> list[str]:
        return sorted(
            {*self.confirmers, *(n for n, done in self.compliance.items() if done.sealed)}
        )

    def may_cover(self, node: str, done: Compliance) -> bool:
        """Whether data that the node has lost, and so has not sealed, may be of the forget set."""
        kind, targets = self.selection.granularity, self.selection.targets
        whole = kind == "task" or (kind == "client" and node in targets)
        return whole or done.sealed < self.surveyed.get(node, 0)

    def has_emptied(self, node: str) -> bool:
        """Whether it deleted that client, which has purged all it had."""
        client = self.selection.granularity == "client" and node in self.selection.targets
        return client and self.confirmed_by(node)

    def confirmed_by(self, node: str) -> bool:
        return node in self.compliance and self.compliance[node].purged

    def measure_anew(self) -> None:
        """A holder has come to light, so the witnesses so far saw only part of the forget set."""
        self.before, self.floor = Measurement(), Measurement()
        self.fitted, self.sightings, self.standouts = [], {}, {}

    def begin_again(self, reason: str, schedule: Schedule) -> None:
        """Back to the erasure. What was measured before the request stands."""
        self.setbacks.append(reason)
        self.stage, self.schedule, self.erasure_steps = "erase", schedule, {}
        self.erasing_version = self.erased_version = self.watch_from = self.audited_version = None
        self.after, self.relearned, self.relearned_as_of = Measurement(), Measurement(), None

    def order(self) -> Order:
        gamma = () if self.method == "retrain" else tuple(self.gamma)
        if self.rewound_to is not None and self.erased_version is not None:
            gamma = tuple(float(each > self.rewound_to) for each in range(self.erased_version))
        return Order(
            request=self.id,
            selection=self.selection,
            digests=tuple(self.digests),
            gamma=gamma,
            erased=self.erased_version is not None,
            strict=self.method == "rewind" or bool(self.setbacks),
            exact=self.method == "rewind",
            purge=self.purging,
        )
