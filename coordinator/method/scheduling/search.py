"""The least-uplink schedule that meets every constraint, or the constraint that none meets."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from coordinator.method.scheduling.forecast import Forecaster, Member, Schedule, Situation

MORE_REPAIRS = 4
"""The most repair rounds that are considered beyond `deletion.repair_rounds`."""


class Shortfall(NamedTuple):
    """How far a schedule misses each aim, the weightiest first. The last two are only wishes."""

    uplink: float
    residue: float
    utility: float
    deadline: float
    repairs: int
    subspace: int


def shortfall(situation: Situation, schedule: Schedule) -> Shortfall:
    config = situation.config

    def over(value: float, limit: float | None) -> float:
        return 0.0 if limit is None else round(max(0.0, value - limit), 9)

    return Shortfall(
        uplink=over(schedule.uplink_adapters, config.uplink_budget),
        residue=over(schedule.residue, config.max_irr),
        utility=over(schedule.sr_drop, config.max_sr_drop),
        deadline=over(schedule.seconds, situation.seconds_left),
        repairs=max(0, config.repair_rounds - schedule.repair_rounds),
        subspace=0 if situation.projecting else config.subspace_rank - schedule.subspace_rank,
    )


def rank(situation: Situation, schedule: Schedule) -> tuple[float, ...]:
    """Lower is better."""
    rest = not schedule.erasers, schedule.uplink_adapters, schedule.residue, schedule.seconds
    return (*shortfall(situation, schedule), *(round(each, 9) for each in rest))


def candidates(
    situation: Situation, forecaster: Forecaster, teams: Iterable[Sequence[Member]]
) -> list[Schedule]:
    config = situation.config
    ranks = {0} if situation.projecting else {0, config.subspace_rank}
    repairs = {0, *range(config.repair_rounds, config.repair_rounds + MORE_REPAIRS + 1)}
    repairs |= set(range(min(config.repair_rounds, MORE_REPAIRS)))
    return [forecaster.forecast(*each) for each in product(teams, sorted(ranks), sorted(repairs))]


def schedule(situation: Situation) -> Schedule:
    forecaster = Forecaster(situation)
    teams = _undominated(forecaster) if situation.config.max_erasures else [()]
    found = candidates(situation, forecaster, teams)
    best = min(found, key=partial(rank, situation))
    unbounded = min(found, key=lambda each: rank(situation, each)[1:])
    return best.model_copy(update={"infeasible": _objection(situation, best, unbounded)})


class _Team(NamedTuple):
    seconds: float
    forget: float
    members: tuple[Member, ...]


def _undominated(forecaster: Forecaster) -> list[tuple[Member, ...]]:
    """The sets of holders for which no other of the same size is both quicker and holds more.

    Every erasure costs the same uplink and utility, so the best schedule uses one of these.
    """
    by_size = [[_Team(0.0, 0.0, ())]]
    for holder in forecaster.holders:
        seconds = forecaster.erasure_s(holder)
        grown = [
            [_Team(t.seconds + seconds, t.forget + holder.forget, (*t.members, holder)) for t in ts]
            for ts in by_size
        ]
        by_size = [_front(a + b) for a, b in zip([*by_size, []], [[], *grown], strict=True)]
    return [team.members for teams in by_size for team in teams]


def _front(teams: list[_Team]) -> list[_Team]:
    front: list[_Team] = []
    for team in sorted(teams, key=lambda each: (round(each.seconds, 9), -each.forget)):
        if not front or team.forget > front[-1].forget:
            front.append(team)
    return front


def _objection(situation: Situation, best: Schedule, unbounded: Schedule) -> str | None:
    """`unbounded` is the best schedule if uplink were free."""
    config, missed = situation.config, shortfall(situation, unbounded)
    if (any(shortfall(situation, best)[:4]) and not any(missed[1:4])) or (
        shortfall(situation, best).uplink
    ):
        return (
            f"deletion.uplink_budget is {config.uplink_budget:g} adapters, and the full schedule "
            f"takes {unbounded.uplink_adapters:.1f}."
        )
    if missed.residue:
        return (
            f"deletion.max_irr is {config.max_irr:g}, and {unbounded.residue:.2f} of the influence "
            "would be left. Lower deletion.leakage_target, and allow an erasure."
        )
    if missed.utility:
        return (
            f"deletion.max_sr_drop is {config.max_sr_drop:g}, and SR would still be "
            f"{unbounded.sr_drop:.3f} down after {unbounded.repair_rounds} repair rounds."
        )
    if missed.deadline:
        return (
            f"deletion.deadline leaves {situation.seconds_left:.0f} s, and the quickest schedule "
            f"may take {unbounded.seconds:.0f} s."
        )
    if best.spectral_radius > 1 - 1e-9:
        return (
            "The spectral radius is 1, so influence would not decay. That takes a deletion.eta "
            "below 1, and nodes that go on collecting."
        )
    return None
