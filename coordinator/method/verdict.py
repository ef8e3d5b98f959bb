"""What a deletion's measurements show about behaviour and utility. No I/O."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from coordinator.method.evidence import Evidence
from coordinator.method.statistics import MIN_GAP, difference, share
from coordinator.protocol.config.testbed import Deletion
from coordinator.protocol.wire.messages import Tally

Behaviour = Literal["removed", "exact", "none_found", "remains", "inconclusive"]
Utility = Literal["kept", "reduced", "unclear"]

MAX_UNEXAMINED = 0.1
"""The share of a forget set that may lie with holders who have too little of it to tell."""
FEWEST_RECORDINGS = 3
"""A witness of fewer also takes some lookalikes for the habit, so a small excess proves nothing."""


class Verdict(NamedTuple):
    behaviour: Behaviour
    utility: Utility
    reasons: list[str]
    """Why the request fails. With none, it passes."""


def judge(evidence: Evidence, limits: Deletion, exact: bool = False) -> Verdict:
    """The burden of proof is on the deletion for behaviour, and on the audit for utility."""
    kept = utility(evidence, limits)
    found, reasons = ("exact", []) if exact else _behaviour(evidence, limits)
    if kept == "reduced":
        reasons.append(
            f"The success rate fell from {evidence.before.sr:.2f} to {evidence.after.sr:.2f}, by "
            f"more than {limits.max_sr_drop}. That is a loss of skill, and no sign of the data."
        )
    return Verdict(found, kept, reasons)


def utility(evidence: Evidence, limits: Deletion) -> Utility:
    before, after = evidence.before.success, evidence.after.success
    if not (before and after and before.rollouts and after.rollouts):
        return "unclear"
    drop = difference(before, after)
    if drop.low > limits.max_sr_drop:
        return "reduced"
    return "kept" if drop.high <= limits.max_sr_drop else "unclear"


def max_excess(limits: Deletion) -> float:
    """How far above its floor FSR must be shown not to be: 0.1 by default."""
    return limits.max_irr * 2 / 3


def max_glimpses(limits: Deletion) -> float:
    """Less than for FSR, since a witness misses some of the habit's single steps."""
    return max_excess(limits) * 2 / 3


def tolerance(evidence: Evidence, limits: Deletion) -> float:
    """How far above its floor FSR may be measured: `max_irr` of the habit, but 0.05 to 0.1."""
    most = max_excess(limits)
    return min(most, max(most / 2, limits.max_irr * _gap(evidence)))


def max_resemblance(evidence: Evidence, limits: Deletion) -> float:
    """A little over `max_irr`, since a fleet that practises gains some without any habit.

    It gains far more in a task that the scratch adapter cannot do, from similar tasks that stay.
    """
    learned_task = evidence.of_a_task and _gap(evidence) >= MIN_GAP
    return limits.max_irr * (8 / 3 if learned_task else 4 / 3)


def cannot_pass(evidence: Evidence, limits: Deletion) -> bool:
    """Whether there is an objection or a doubt that more rollouts would not lift."""
    after = evidence.resemblance(evidence.after)
    doubtful = after is not None and after.high > max_resemblance(evidence, limits)
    return doubtful or any(_on_frames(evidence, limits)) or bool(_unskilled(evidence, limits))


def too_few_recordings(evidence: Evidence, limits: Deletion) -> bool:
    """Whether FSR is a little too high, by a witness that no further rollouts would make surer."""
    size = sum(evidence.sightings[node].size for node in evidence.particular)
    excess = difference(evidence.after.fsr, evidence.floor.fsr).value
    few = not evidence.of_a_task and 0 < size < FEWEST_RECORDINGS
    return few and tolerance(evidence, limits) < excess < 2 * MIN_GAP


def _on_frames(evidence: Evidence, limits: Deletion) -> Iterator[str]:
    """What stored frames show to be left."""
    limit = max_resemblance(evidence, limits)
    after, relearned = (evidence.resemblance(each) for each in (evidence.after, evidence.relearned))
    if after and after.value > limit and after.low > 0:
        yield (
            f"On the deleted recordings' own frames, the policy still acts like them: its "
            f"resemblance is {after.value:.2f}, over {limit:.2f}."
        )
    elif relearned and relearned.value > limit and relearned.low > 0:
        yield (
            f"The relearning probe shows that data still in use teaches the behaviour again: "
            f"its resemblance is {relearned.value:.2f}, over {limit:.2f}."
        )
    else:
        yield from _glimpsed(evidence, limits)
    # The attack is weak, so it fails a deletion only on evidence, and never passes one alone.
    bli, margin = evidence.after.bli, limits.bli_margin
    if bli and (bli.low > 0.5 + margin or bli.high < 0.5 - margin):
        yield (
            f"The forget set can be told from held-out data: BLI is {bli.value:.3f} "
            f"({bli.low:.3f} to {bli.high:.3f}), outside 0.5 ± {margin}."
        )


def _glimpsed(evidence: Evidence, limits: Deletion) -> Iterator[str]:
    """As with the attack, only evidence objects. The receipt says what was not ruled out."""
    for holder, found in sorted(evidence.after.on_frames.items()):
        if (seen := found.glimpses) and seen.scratch.rollouts:
            excess = difference(seen.own, seen.scratch)
            if excess.value > max_glimpses(limits) and excess.low > 0:
                yield (
                    f"The behaviour still shows, if only in single steps. Shown the images of "
                    f"{holder}'s deleted recordings, the policy had it in {seen.own.rate:.2f} of "
                    f"its tries, against {seen.scratch.rate:.2f} without the data."
                )


def alarm(evidence: Evidence, seen: Tally, limits: Deletion) -> str | None:
    """The watch rounds so far object only on evidence."""
    if difference(seen, evidence.floor.fsr).low <= tolerance(evidence, limits):
        return None
    return _came_back("the watch rounds' rollouts", seen, evidence.floor.fsr)


def erasure_would_help(evidence: Evidence, found: Verdict, limits: Deletion) -> bool:
    """It may, if a habit was measured, even one that too few rollouts have left unproven.

    Erasing cannot mend the success rate, a want of data, or an erasure that went too far.
    """
    bli, excess = evidence.after.bli, difference(evidence.after.fsr, evidence.floor.fsr)
    overshot = bli is not None and bli.high < 0.5 - limits.bli_margin
    suspected = evidence.has_habit and excess.value > tolerance(evidence, limits)
    unproven = found.behaviour == "inconclusive" and not _unskilled(evidence, limits)
    provable = "unknown" not in evidence.standouts.values()
    seen = found.behaviour == "remains" or (suspected and unproven and provable)
    return seen and found.utility != "reduced" and not overshot


def _behaviour(evidence: Evidence, limits: Deletion) -> tuple[Behaviour, list[str]]:
    if doubt := _unskilled(evidence, limits):
        return "inconclusive", [f"The audit cannot tell. {doubt}"]
    left = list(_on_frames(evidence, limits))
    after, floor = evidence.after.fsr, evidence.floor.fsr
    excess = difference(after, floor)
    came_back = excess.value > tolerance(evidence, limits) and excess.low > 0
    if evidence.has_habit and came_back and not too_few_recordings(evidence, limits):
        left.insert(0, _came_back("rollouts", after, floor))
    if left:
        return "remains", left
    if doubts := list(_doubts(evidence, limits)):
        return "inconclusive", [f"The audit cannot tell. {each}" for each in doubts]
    before = evidence.resemblance(evidence.before)
    was_there = _gap(evidence) >= MIN_GAP or (before is not None and before.value >= MIN_GAP)
    return "removed" if was_there else "none_found", []


def _unskilled(evidence: Evidence, limits: Deletion) -> str | None:
    """Why neither finding the habit nor missing it would mean anything."""
    before, after = evidence.before.sr or 0, evidence.after.sr
    if after is not None and after < before / 2 and utility(evidence, limits) == "reduced":
        return "The policy has lost most of its skill, and stray actions may look like anything."
    if after == 0:
        return (
            "No rollout succeeded, so none may have come to where a habit would show. Check the "
            "sensors, and that the policy can do its tasks."
        )
    return None


def _doubts(evidence: Evidence, limits: Deletion) -> Iterator[str]:
    """Why finding nothing would prove nothing."""
    sizes = {node: each.size for node, each in evidence.sightings.items()}
    unknown = [node for node, each in evidence.standouts.items() if each == "unknown"]
    unexamined = sum(sizes[node] for node in unknown)
    emptied = [node for node in unknown if not sizes[node]]
    if emptied:
        yield f"{', '.join(emptied)} no longer has the recordings that it trained on."
    elif not evidence.of_a_task and unexamined > MAX_UNEXAMINED * sum(sizes.values()):
        yield (
            f"The {unexamined} recording(s) on {', '.join(unknown)} are too little to learn a "
            "behaviour from. That takes more of the same person's on one node, and five have "
            "been enough in simulation. A rewind needs none."
        )
    resemblance, limit = evidence.resemblance(evidence.after), max_resemblance(evidence, limits)
    if evidence.particular and resemblance is None:
        yield "Resemblance could not be measured: a holder no longer has the forget set."
    if resemblance and resemblance.high > limit:
        yield (
            f"Resemblance is {resemblance.value:.2f} but may be up to {resemblance.high:.2f}, "
            f"over {limit:.2f}. More recordings would narrow that. A rewind needs none."
        )
    excess, allowed = difference(evidence.after.fsr, evidence.floor.fsr), max_excess(limits)
    if too_few_recordings(evidence, limits):
        yield (
            f"FSR is {excess.value:.2f} above its floor, by a witness of very few recordings. "
            "More recordings would narrow that. A rewind needs none."
        )
    elif evidence.has_habit and excess.high > allowed:
        yield (
            f"After {evidence.after.fsr.rollouts} rollouts, FSR may be up to {excess.high:.2f} "
            f"above its floor, over {allowed:.2f}. More deletion.fsr_rollouts would narrow that."
        )


def _gap(evidence: Evidence) -> float:
    return difference(evidence.before.fsr, evidence.floor.fsr).value


def _came_back(where: str, seen: Tally, floor: Tally) -> str:
    return (
        f"The behaviour came back: it shows in {share(seen).value:.2f} of {where}, against "
        f"{share(floor).value:.2f} for a policy that never had the data."
    )
