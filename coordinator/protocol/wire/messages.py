"""What the coordinator asks of a node, and what the node answers.

No answer has room for a frame, an action, a feature or one trajectory's score. Every job can be
repeated without harm, and brings the adapter that it needs, so a node keeps none on disk.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, SkipValidation, model_validator

from coordinator.protocol.targets import Granularity, Target, kind
from coordinator.protocol.wire.codec import Message, Record, Tensors
from coordinator.protocol.wire.lineage import Mark, Origin, Ruling
from coordinator.protocol.wire.motion import Motion, Permit, Signal
from coordinator.protocol.wire.power_status import PowerStatus, Prices

MAX_TARGETS = 10_000

Fraction = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1e12)]
Count = Annotated[int, Field(ge=0, le=10**12)]
"""Both are bounded so that no sum of them overflows."""
Purpose = Literal["before", "floor", "after", "recollect"]
"""What a request has a robot make rollouts for: to measure one of three adapters, or to replace
what was quarantined."""


class Heartbeat(Message):
    boot: str
    """Changes whenever the agent restarts."""
    activity: str
    trajectories: dict[str, NonNegativeInt]
    """Counts by state."""
    owed: NonNegativeInt
    """Quarantined trajectories that have no replacement yet."""
    power: PowerStatus | None
    full: bool = False
    """Its store has reached `disk.node`."""
    release: str | None = None
    config: str | None = None
    """Digests, for the operator to see drift by."""
    progress: NonNegativeInt = 0
    """Rises with every step of work, and while a person is waited for."""
    motion: Motion = Motion()
    unknown_files: NonNegativeInt = 0
    """Among its trajectories."""
    orphaned: NonNegativeInt = 0
    """Rollouts of versions that the ledger lost in a restore."""

    @property
    def resting(self) -> bool:
        return bool(self.power and self.power.reason)


class Selection(Record):
    """What a request deletes, as an operator names it."""

    granularity: Granularity
    targets: tuple[str, ...] = Field(min_length=1, max_length=MAX_TARGETS)

    @property
    def target(self) -> Target:
        return kind(self.granularity)(self.targets)

    @property
    def subject(self) -> str:
        """In words."""
        count = len(self.targets)
        return (
            f"{count} {self.target.plural}"
            if count > 1
            else f"{self.granularity} {self.targets[0]}"
        )

    def renamed(self, name: str) -> "Selection":
        return Selection(granularity=self.granularity, targets=(name,))


class Arrival(Record):
    """Some of the forget set, as it entered training."""

    trained_from: NonNegativeInt
    """The version that the node first trained from with this data."""
    collected_under: NonNegativeInt | None
    weight: Weight

    @model_validator(mode="after")
    def _collected_first(self) -> "Arrival":
        if (self.collected_under or 0) > self.trained_from:
            raise ValueError("trained on before it was collected")
        return self


class Counts(Record):
    """A node's round in numbers. Training data is counted by weight."""

    demonstrations: Weight = 0
    cohorts: dict[NonNegativeInt, Weight] = Field(default_factory=dict)
    """Collected training data, by the version that collected it."""
    attempts: Count = 0
    successes: Count = 0

    @model_validator(mode="after")
    def _no_more_successes_than_attempts(self) -> "Counts":
        if self.successes > self.attempts:
            raise ValueError("more successes than attempts")
        return self

    @property
    def size(self) -> float:
        return self.demonstrations + sum(self.cohorts.values())


class Survey(Message):
    """What would this deletion touch? Changes nothing. Answered by `Inventory`."""

    selection: Selection
    digests: tuple[str, ...] = ()


class Inventory(Message):
    tasks: tuple[str, ...]
    demonstrations: NonNegativeInt
    collected: NonNegativeInt
    exposed: NonNegativeInt
    """Other collected trajectories: the most that containment could quarantine."""
    digests: tuple[str, ...]
    """The ids of the selected demonstrations, and of trajectories that were asked for by id."""
    arrivals: tuple[Arrival, ...]
    retained: Counts
    """The training data that would be left, before containment."""
    prices: Prices | None
    rollout_s: NonNegativeFloat | None = None
    """How long its robot has taken for a rollout, on average."""
    sentences: dict[str, str] = Field(default_factory=dict)
    """Of the tasks in use, by name. Given if the survey was for a task of no such name."""
    unlabelled: NonNegativeInt = 0
    """Other demonstrations that have no person."""
    demonstrations_left: NonNegativeInt | None = None


class Census(Message):
    """Whose recordings does the node have? Answered by `Holdings`."""

    person: Selection | None


class Holding(Record):
    person: str
    recordings: NonNegativeInt
    sealed: NonNegativeInt
    """How many of them a deletion is about to purge."""
    since: str | None
    tasks: tuple[str, ...]
    sources: tuple[str, ...]


class Holdings(Message):
    people: tuple[Holding, ...]
    unlabelled: NonNegativeInt


class Order(Record):
    """All that a node must have done about one request."""

    request: int
    selection: Selection
    digests: tuple[str, ...] = ()
    """Ids of deleted trajectories. Copies are deleted on any node, and cannot be imported."""
    gamma: tuple[Fraction, ...] = ()
    """γ of each version up to the erasure, once it has been traced."""
    erased: bool = False
    """The erasure is over, so a node contains whatever it has collected since it last did."""
    strict: bool = False
    """Everything with any influence is quarantined, and no evidence releases it."""
    exact: bool = False
    """Nor is it replaced: which tasks to collect again would depend on the deleted data."""
    purge: bool = False
    cancelled: bool = False
    """What was sealed and contained for it goes back."""
    origin: Origin | None = None
    """An earlier release gave none."""


class Past(Record):
    """What a node has followed, for a coordinator whose ledger may be older than that."""

    ledger: str
    store: str
    epoch: NonNegativeInt
    marks: tuple[Mark, ...]
    newest_version: int
    """That it has worked on. Only a store of an earlier release, which has no marks, gives it."""
    orders: tuple[Order, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class ManualQuarantine(Record):
    """An operator's quarantine or release, which a node applies once to what it has then."""

    selection: Selection
    digests: tuple[str, ...]
    """Of a client's demonstrations, whose copies on other nodes go with them."""
    release: bool
    request: int | None = None
    """Release what this request quarantined, and not what an operator did."""
    newest_request: int
    """It may touch the data of this request and the ones before it."""
    operator: str
    token: str


class Sync(Message):
    """Carry out every order. Answered by `Synced`."""

    ledger: str
    epoch: int
    orders: tuple[Order, ...]
    manual: tuple[ManualQuarantine, ...] = ()
    trained: dict[str, int] = Field(default_factory=dict)
    """By node, the version that its last merged update was built on."""
    signal: Signal = Signal()
    head: Mark | None = None
    rulings: dict[str, Ruling] = Field(default_factory=dict)
    """By node."""
    person_key: str = ""


class RobotUse(Record):
    rollouts: Count = 0
    seconds: Weight = 0

    def __add__(self, other: "RobotUse") -> "RobotUse":
        return RobotUse.model_construct(
            rollouts=self.rollouts + other.rollouts, seconds=self.seconds + other.seconds
        )


class Effort(Record):
    """A node's running totals for one request. Re-collection can outlast the request."""

    released: NonNegativeInt = 0
    relabelled: NonNegativeInt = 0
    recollected: NonNegativeInt = 0
    owed: NonNegativeInt = 0
    joules: NonNegativeFloat | None = None
    simulated: bool = False
    robot: dict[Purpose, RobotUse] = Field(default_factory=dict)

    @property
    def won_back(self) -> int:
        """How much of the quarantine is trained on again, as it was or in part."""
        return self.released + self.relabelled


class Compliance(Record):
    """What a node has done about one request."""

    sealed: NonNegativeInt = 0
    arrivals: tuple[Arrival, ...] = ()
    digests: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    quarantined: NonNegativeInt = 0
    effort: Effort = Effort()
    purged: bool = False
    people: tuple[str, ...] = ()
    """Whose recordings it sealed, by the names that `targets.person` gives them."""
    unlabelled: NonNegativeInt = 0
    """Demonstrations that had no person when it first sealed, and that stayed."""
    demonstrations: NonNegativeInt = 0
    """How many of the sealed ones were."""
    demonstrations_left: NonNegativeInt | None = None


class Synced(Message):
    epoch: NonNegativeInt
    store: str
    """The store's own id, which shows when a node has been wiped."""
    fingerprint: str
    requests: dict[int, Compliance]
    forgotten_from: NonNegativeInt | None = None
    """Set by a store from a backup: it has no record of training from this version or later."""
    tasks: tuple[str, ...] = ()
    """Those that its robot is given."""
    past: Past | None = None
    """If it is given, the node has done nothing, and waits for a ruling on it."""


class Job(Message):
    """Work that a node does only if it has followed the orders up to exactly this epoch."""

    epoch: int
    request: int | None = None
    """The request that it is done for, which is charged its bytes and joules."""
    permit: Permit | None = None


class Resting(Message):
    """The reply to a job that may not go on for now. Sent again, it loses no finished rollout."""


class Initialise(Job):
    """Make version 0, for which the coordinator would need torch. Answered by `Weights`."""


class Weights(Message):
    adapter: Tensors


class Train(Job):
    """One round. Answered by `Update`."""

    version: NonNegativeInt
    adapter: Tensors
    mark: Mark | None = None
    """The version's."""
    collect: bool
    panel: Tensors = Field(default_factory=dict)
    """The witnesses that score its rollouts. See `panel.pack`."""


class Recollect(Job):
    """Replace quarantined trajectories with spare budget. Answered by `Recollected`."""

    version: NonNegativeInt
    adapter: Tensors
    mark: Mark | None = None
    idle: bool
    """No round is waiting."""
    regained: tuple[int, ...] = ()
    """Requests after which the success rate is back. What they quarantined is owed no longer."""


class Recollected(Message):
    attempts: NonNegativeInt
    untried: NonNegativeInt
    """Owed trajectories that this version has not tried to replace."""
    efforts: dict[int, Effort]


class Review(Job):
    """Release what a request quarantined, where there is evidence. Answered by `Reviewed`."""

    request: int
    panel: Tensors
    tasks: dict[int, tuple[str, ...]]
    """By request, the tasks that its witnesses were fitted to, if that limits them."""
    adapter: Tensors = Field(default_factory=dict)
    """The erased version, if it is to relabel the carriers."""


class Reviewed(Message):
    effort: Effort


class Update(Message):
    version: NonNegativeInt
    """The version that it was trained from."""
    adapter: Annotated[SkipValidation[Mapping[str, Any]], Field(exclude=True, repr=False)]
    """As `Tensors`, but the coordinator may have it in its spool."""
    counts: Counts


SCRATCH_ROUNDS = 2
"""One average of adapters that were trained apart for long is poor at every node's tasks."""


class TrainScratch(Job):
    """One round of a scratch adapter, on unshaped data alone. Answered by `Update`, at 16 bits."""

    version: NonNegativeInt
    """The last version that the forget set had not shaped."""
    adapter: Tensors
    turn: NonNegativeInt


class Tally(Message):
    hits: NonNegativeInt = 0
    rollouts: NonNegativeInt = 0

    @model_validator(mode="after")
    def _possible(self) -> "Tally":
        if self.hits > self.rollouts:
            raise ValueError("more hits than rollouts")
        return self

    @property
    def rate(self) -> float | None:
        return self.hits / self.rollouts if self.rollouts else None

    @classmethod
    def of(cls, outcomes: Sequence[bool]) -> "Tally":
        return cls(hits=sum(outcomes), rollouts=len(outcomes))


def total(tallies: Iterable[Tally]) -> Tally:
    each = list(tallies)
    return Tally(hits=sum(t.hits for t in each), rollouts=sum(t.rollouts for t in each))


class Trial(Job):
    """Make extra rollouts, of which only the outcomes are kept. Answered by `Seen`."""

    adapter: Tensors
    panel: Tensors
    task: str | None = None
    """In place of the retained tasks."""
    rollouts: NonNegativeInt
    purpose: Purpose | Literal["audit", "act"]
    first: NonNegativeInt
    """How many the measurement has already. It gives each job other starts."""
    series: str = ""
    """Tells two measurements of one adapter apart."""
    counted: NonNegativeInt = 0
    """How many of the node's rollouts the measurement has. Any further ones go into the reply."""


class Recall(Job):
    """Count what ordinary collection under some versions showed. Answered by `Seen`."""

    request: int
    versions: tuple[NonNegativeInt, ...]
    panel: Tensors
    """To score the stored rollouts by. Without it, they were scored as they were made."""
    task: str | None = None
    """A deleted one, whose successes are the habit."""


class Seen(Message):
    success: Tally
    habits: dict[int, Tally]
    """By request."""
    tasks: dict[str, Tally] = Field(default_factory=dict)
    """A trial's successes, by task."""


class FitWitness(Job):
    """Fit the scratch adapter to the node's part of a forget set. Answered by `Fitted`."""

    request: int
    adapter: Tensors


class Likeness(Record):
    """How many of some recordings a witness cannot tell from the forget set."""

    throughout: Tally = Tally()
    in_places: Tally = Tally()


class Sighting(Record):
    """What a holder learned from fitting its witness, in counts."""

    size: Count
    """How many trajectories show the forget set's own behaviour."""
    tasks: tuple[str, ...] = ()
    own: Likeness = Likeness()
    scratch: Likeness = Likeness()
    """Of the forget set's probes, and of what the scratch adapter does on their frames."""
    sees: bool = False
    """Whether the witness scores those two clearly apart."""
    planted: Fraction | None = None
    """The least shift of an action that the positive control showed it would have found."""


class Fitted(Message):
    witness: Tensors
    """An adapter at 16 bits, and its scale. Empty if there was too little to fit one to."""
    sighting: Sighting


class Compare(Job):
    """Hold unshaped data against each holder's witness. Answered by `Compared`."""

    request: int
    panel: Tensors
    tasks: dict[str, tuple[str, ...]]
    """By holder."""
    shaped_from: int


class Retained(Record):
    size: Count
    """All that the node has of the witness's tasks, of which `alike` is a sample."""
    alike: Likeness


class Compared(Message):
    holders: dict[str, Retained]


class Audit(Job):
    """Measure an adapter on the stored frames of a forget set. Answered by `Examined`."""

    request: int
    adapter: Tensors
    panel: Tensors
    attack: bool = True
    max_glimpses: Fraction | None = None
    """The excess of `Glimpses` that would matter, if they are to be counted."""


class Relearn(Job):
    """Train briefly on the most influenced data still in use. Answered by `Weights`."""

    request: int
    adapter: Tensors


class Attack(Record):
    """The outcome of a membership attack on one node."""

    auc: Fraction
    members: int = Field(ge=1)
    non_members: int = Field(ge=1)


class Resemblance(Record):
    """A witness's mean score of a policy's actions: 0 is the scratch adapter, 1 the forget set."""

    value: Annotated[float, Field(ge=-1e12, le=1e12)]
    error: Weight
    """Its standard error."""


class Glimpses(Record):
    """How many takes on the stored frames show the habit in at least one decision."""

    own: Tally
    scratch: Tally
    """It has no takes if the policy's had next to no glimpses."""


class Examined(Message):
    fsr: Tally = Tally()
    """How many of the policy's takes on the stored frames show the habit."""
    resemblance: Resemblance | None = None
    glimpses: Glimpses | None = None
    attack: Attack | None = None


class Erase(Job):
    """Unlearn the node's part of a forget set. Answered by `Erased`."""

    request: int
    adapter: Tensors
    panel: Tensors
    shaped_from: int
    subspace_rank: NonNegativeInt = 0


class Erased(Message):
    adapter: Tensors
    subspace: Tensors
    """Named like an adapter, with one direction along each tensor's first axis."""
    steps: NonNegativeInt
