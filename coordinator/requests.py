"""A deletion request, as the ledger keeps it."""

from typing import Literal

from pydantic import BaseModel

from coordinator.protocol.messages import Compliance, Findings, Order, Selection, Tally
from coordinator.statistics import Estimate, leakage, total

Method = Literal["mute", "retrain"]
Stage = Literal["seal", "baseline", "erase", "repair", "watch", "audit", "purge", "closed"]
State = Literal["pending", "watching", "verified", "failed"]


class Measurement(BaseModel):
    """One adapter, as the nodes found it."""

    success: Tally | None = None
    findings: dict[str, Findings] = {}

    @property
    def sr(self) -> float | None:
        return self.success.rate if self.success else None

    @property
    def fsr(self) -> Tally:
        return total(each.fsr for each in self.findings.values())

    @property
    def bli(self) -> Estimate | None:
        return leakage([each.attack for each in self.findings.values() if each.attack])


class Request(BaseModel):
    """Once it is accepted, only the director's thread changes it."""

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
    witnesses: list[str]
    """Nodes that must confirm the purge."""
    unasked: list[str]
    """Nodes that have never joined, or have left the config."""
    lost: list[str] = []
    """Nodes that may have trained on forget data, and can no longer say."""
    digests: list[str]
    stage: Stage = "seal"
    compliance: dict[str, Compliance] = {}
    gamma: list[float] = []
    traced_arrivals: int = 0
    reference_as_of: int | None = None
    """The newest request when the scratch adapter was trained."""
    erasure_steps: dict[str, int] = {}
    erasing_version: int | None = None
    """What the holder whose turn it is was given."""
    erased_version: int | None = None
    audited_version: int | None = None
    purge_below: int | None = None
    """Set when the purge begins: the versions from `shaped_from` up to this one go."""
    watch_from: int | None = None
    before: Measurement = Measurement()
    floor: Measurement = Measurement()
    after: Measurement = Measurement()
    irr: Estimate | None = None
    limits: dict[str, float] = {}
    shared_with: list[int] = []
    """Earlier requests that had sealed some of its data."""
    reasons: list[str] = []
    """Why it fails."""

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
    def involved(self) -> list[str]:
        return sorted({*self.witnesses, *(n for n, done in self.compliance.items() if done.sealed)})

    def confirmed_by(self, node: str) -> bool:
        return node in self.compliance and self.compliance[node].purged

    def order(self) -> Order:
        return Order(
            request=self.id,
            selection=self.selection,
            digests=tuple(self.digests),
            gamma=tuple(self.gamma) if self.method == "mute" else (),
            erased=self.erased_version is not None,
            purge=self.purging,
        )
