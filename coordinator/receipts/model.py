"""A receipt's fields. docs/receipts.md explains them, and docs/receipt.schema.json is made here."""

from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field, model_serializer, model_validator

from coordinator.deletion.request import Dates, Summary
from coordinator.method.evidence import Measurement
from coordinator.method.robot_use import Use
from coordinator.method.scheduling.forecast import Schedule
from coordinator.method.verdict import Behaviour, Utility
from coordinator.protocol.wire.codec import Record
from coordinator.protocol.wire.messages import Tally

T = TypeVar("T")


class Findings(Record):
    """Behaviour and utility are null where an earlier release gave the verdict."""

    data: Literal["purged", "waiting"]
    behaviour: Behaviour | None
    utility: Utility | None


class Change(Record, Generic[T]):
    before: T
    after: T


class Fsr(Change[float | None]):
    floor: float | None


class Versions(Change[int | None]):
    shaped_from: int | None
    erased: int | None


class Interval(Record):
    low: float | None = None
    high: float | None = None


class Resemblance(Interval):
    value: float | None = None


class Bli(Interval):
    auc: float | None
    members: int
    non_members: int

    @classmethod
    def of(cls, measurement: Measurement) -> "Bli":
        bli, attacks = measurement.bli, measurement.attacks
        return cls(
            **dict(bli or {}),
            auc=bli.value if bli else None,
            members=sum(attack.members for attack in attacks),
            non_members=sum(attack.non_members for attack in attacks),
        )


class Canary(Tally):
    version: int


class NodeReceipt(Record):
    sealed: int
    erased: int
    quarantined: int
    released: int
    relabelled: int = 0
    recollected: int
    owed: int
    joules: float | None
    confirmed: bool


class Backup(Record):
    file: str
    date: str


class Recalled(Record):
    version: int
    date: str
    operator: str
    sha256: str


class Link(Record):
    id: str
    position: int
    hash: str


class Signature(Record):
    algorithm: Literal["ed25519"]
    key: str
    value: str


class Unsigned(Summary):
    format: Literal[1]
    testbed: str | None = None
    operator: str
    reference: str | None = None
    dates: Dates = Dates()
    clock_synchronised: bool | None = None
    reapplied: bool = False
    findings: Findings
    reasons: list[str]
    cancelled: bool = False
    round: int
    versions: Versions
    rewound_to: int | None
    sr: Change[float | None]
    fsr: Fsr
    resemblance: Change[Resemblance]
    fsr_relearned: float | None
    canaries: list[Canary]
    setbacks: list[str]
    plan: Schedule | None
    bli: Change[Bli]
    bli_detectable: float | None
    irr: float | None
    irr_interval: Interval | None
    rollouts: dict[Literal["sr", "fsr"], int]
    limits: dict[str, float]
    uplink_bytes: int
    uplink_adapters: float
    robot_use: Use | None
    joules: float | None
    joules_simulated: bool
    nodes: dict[str, NodeReceipt]
    retired: dict[str, str]
    backups: list[Backup] = Field(default_factory=list)
    recall: list[Recalled] = Field(default_factory=list)
    not_covered: list[str] = Field(default_factory=list)
    notes: list[str]
    next: str | None
    not_promised: list[str]


class Receipt(Unsigned):
    """What became of one deletion request. A figure that is undefined or unmeasured is null."""

    ledger: Link
    signature: Signature
    _signed: dict[str, Any]

    @model_validator(mode="wrap")
    @classmethod
    def _keeping(cls, document: Any, validate: Callable[[Any], "Receipt"]) -> "Receipt":
        receipt = validate(document)
        if isinstance(document, dict):
            receipt._signed = document
        return receipt

    @model_serializer
    def _as_signed(self) -> dict[str, Any]:
        """The signature also covers fields of a later release, which this one does not know."""
        return self._signed


def json_schema() -> dict[str, Any]:
    """For every signed receipt, so the fields that the first of them lacked are optional."""
    schema = Receipt.model_json_schema()
    later = "findings", "resemblance", "retired", "robot_use"
    return schema | {"required": [name for name in schema["required"] if name not in later]}
