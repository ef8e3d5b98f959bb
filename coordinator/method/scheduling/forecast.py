"""What a schedule would cost, and what it would leave."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from coordinator.method.robot_use import PlannedUse
from coordinator.method.scheduling.state import Action, Dynamics
from coordinator.protocol.config.testbed import Deletion, Training
from coordinator.protocol.wire.codec import Record
from coordinator.protocol.wire.power_status import Prices

ERASURE_DROP = 0.04
"""The success rate that one holder's erasure is taken to cost. `mute-calibrate keeps` fits this,
`RECOVERY` and `ERASED`."""
RECOVERY = 0.54
"""The share of a drop that a repair round of all nodes is taken to win back."""
OVERHEAD = 0.5
"""In adapters: an allowance for counts, scores and ids."""
_STEPS_AN_ERASURE_STEP, _STEPS_A_WITNESS, _STEPS_AN_EXAMINATION = 12, 300, 100
"""In training steps, with the sampling on stored frames that goes with each."""


@dataclass(frozen=True)
class Member:
    """One node, as the scheduler sees it."""

    name: str
    forget: float
    """How many trajectories of the forget set it has trained on."""
    trains: bool
    size: float
    """Its training data after containment."""
    influence: float
    """γ_k before containment, over the deployed version's γ."""
    exposed: float
    """What it may have to collect again."""
    prices: Prices

    def work_s(self, steps: float = 0, rollouts: float = 0) -> float:
        return steps * self.prices.step_s + rollouts * self.prices.rollout_s


@dataclass(frozen=True)
class Situation:
    members: Sequence[Member]
    config: Deletion
    training: Training
    beta: float
    round_s: float
    seconds_left: float
    adapters_spent: float = 0.0
    measured: bool = False
    """The baseline has been taken."""
    projecting: bool = False
    """The coordinator has a subspace already."""
    rollouts: int = 0
    """The extra ones that the audits are expected to take, on all nodes together."""


class Forecast(Record):
    subspace_rank: int
    repair_rounds: int
    uplink_adapters: float
    uplink_budget: float | None
    joules: float | None
    """Of the nodes that have telemetry."""
    seconds: float
    residue: float
    """The largest γ of a version that collects, over γ before the request."""
    sr_drop: float
    """When collection starts again."""
    spectral_radius: float
    infeasible: str | None = None
    """The constraint that no schedule meets. This one is then the best within the uplink budget."""
    robot_use: PlannedUse | None = None


class Schedule(Forecast):
    erasers: tuple[str, ...]
    """In their order. The first also sends the subspace."""
    repairers: tuple[str, ...]


class Forecaster:
    def __init__(self, situation: Situation) -> None:
        self._situation, self._config = situation, situation.config
        self.holders = [each for each in situation.members if each.forget]
        self._trainers = trainers = [each for each in situation.members if each.trains]
        steps, rollouts = situation.training.steps, situation.training.rollouts
        # A node with no energy to spare would upload an adapter that it had hardly trained.
        self._repairers = [e for e in trainers if _can_spare(e, e.work_s(steps))] or trainers
        sizes = np.array([max(each.size, 1.0) for each in trainers])
        self._dynamics = dynamics = Dynamics(
            shares=sizes / sizes.sum(),
            fresh=rollouts / (sizes + rollouts),
            beta=situation.beta,
            eta=self._config.eta,
            leakage=self._config.leakage_target,
        )
        before = np.array([*[1.0] * len(trainers), *(each.influence for each in trainers)])
        self._contained = dynamics.transition(["contain"] * len(trainers)) @ before
        repairing: list[Action] = ["repair" if e in self._repairers else "pause" for e in trainers]
        self._repair = dynamics.transition(repairing)
        self._train = dynamics.transition(["train"] * len(trainers))
        self._recovery = RECOVERY * float(dynamics.shares[np.equal(repairing, "repair")].sum())
        self._radius = dynamics.spectral_radius(self._contained)

    def erasure_s(self, holder: Member) -> float:
        return holder.prices.wall_s(self._erasure_work_s(holder))

    def forecast(self, erasers: Iterable[Member], rank: int, repairs: int) -> Schedule:
        situation, config = self._situation, self._config
        ordered = sorted(erasers, key=lambda each: (-each.forget, each.name))
        rank = rank if ordered else 0
        # The scratch adapter's parts, the witnesses at 16 bits, and the relearning probe's adapter.
        baseline = 0 if situation.measured else len(self._trainers) + len(self.holders) / 2
        audits = baseline + 1 + OVERHEAD
        uplink = audits + len(ordered) + rank / 2 + repairs * len(self._repairers)
        phases = self._phases(ordered, repairs)
        metered = [(e.prices.watts, s) for phase in phases for e, s in phase if e.prices.watts]
        metered += [
            (e.prices.watts, e.work_s(rollouts=e.exposed)) for e in self._trainers if e.prices.watts
        ]
        seconds = sum(max((e.prices.wall_s(s) for e, s in phase), default=0) for phase in phases)
        return Schedule(
            erasers=tuple(each.name for each in ordered),
            subspace_rank=rank,
            repair_rounds=repairs,
            repairers=tuple(each.name for each in self._repairers),
            uplink_adapters=situation.adapters_spent + uplink,
            uplink_budget=config.uplink_budget,
            joules=sum(watts * work_s for watts, work_s in metered) if metered else None,
            seconds=seconds + config.watch_rounds * situation.round_s,
            residue=self._residue(ordered, repairs),
            sr_drop=min(1.0, ERASURE_DROP * len(ordered)) * (1 - self._recovery) ** repairs,
            spectral_radius=self._radius,
        )

    def _residue(self, erasers: Sequence[Member], repairs: int) -> float:
        """Without an erasure no decay is counted on: nothing overwrites a task that has no data."""
        if not erasers:
            return 1.0
        coverage = sum(e.forget for e in erasers) / sum(e.forget for e in self.holders)
        state = self._dynamics.erased(self._contained, coverage)
        for _ in range(repairs):
            state = self._repair @ state
        worst = self._dynamics.shared(state)
        for _ in range(self._config.watch_rounds):
            state = self._train @ state
            worst = max(worst, self._dynamics.shared(state))
        return worst

    def _phases(self, erasers: Sequence[Member], repairs: int) -> list[list[tuple[Member, float]]]:
        """One after another. Within each, nodes work side by side for so many seconds."""
        config, steps = self._config, self._situation.training.steps
        frames = [(each, each.work_s(_STEPS_AN_EXAMINATION)) for each in self.holders]
        witnesses = [(each, each.work_s(_STEPS_A_WITNESS)) for each in self.holders]
        each_node = self._situation.rollouts / len(self._trainers)
        trials = [(each, each.work_s(rollouts=each_node)) for each in self._trainers]
        scratch = [(each, each.work_s(config.reference_steps)) for each in self._trainers]
        return [
            *([] if self._situation.measured else [scratch, witnesses, frames]),
            *([(each, self._erasure_work_s(each))] for each in erasers),
            *[[(each, each.work_s(steps)) for each in self._repairers]] * repairs,
            *[frames, frames, trials],
        ]

    def _erasure_work_s(self, holder: Member) -> float:
        """If it takes all its steps, with the probes between them."""
        return self._config.erase_steps * holder.work_s(_STEPS_AN_ERASURE_STEP)


def _can_spare(member: Member, work_s: float) -> bool:
    return member.prices.spare_s is None or member.prices.spare_s >= work_s
