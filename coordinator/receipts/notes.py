"""What a receipt says in words about the limits of its result."""

from collections.abc import Iterator, Sequence

from coordinator.deletion import rewinding
from coordinator.deletion.completion import is_exact
from coordinator.deletion.request import Request
from coordinator.ledger.ledger import Ledger
from coordinator.method.statistics import difference
from coordinator.protocol.wire.messages import Examined


def notes(ledger: Ledger, request: Request, requests: Sequence[Request]) -> list[str]:
    return [*_result(request, requests), *_course(ledger, request, requests)]


def not_covered(request: Request, moved_backups: int) -> list[str]:
    """The notes that anyone who relies on the receipt must read."""
    gaps = list(_coverage(request))
    if moved_backups:
        gaps.append(
            f"{moved_backups} backup(s) that may have held the data are no longer where they were "
            "made. If they were moved and not destroyed, they still may."
        )
    return gaps


def _coverage(request: Request) -> Iterator[str]:
    """A certificate always has room for the first two."""
    reach = request.reach
    if unasked := ", ".join(node for node in reach.unasked if node not in reach.compliance):
        yield (
            f"Not covered, having never joined, left the config or been retired: {unasked}. Any of "
            "the data that is there stays until that node joins."
        )
    if request.outcome.limits and (unseen := ", ".join(request.evidence.unseen_tasks)):
        yield f"No robot was left to try {unseen}. There, only the stored frames were examined."
    for id in request.outcome.shared_with:
        yield f"Some of the data fell to request {id}: see its receipt."
    for node, operator in reach.retired.items():
        yield f"{operator} retired {node}, which has not confirmed."
    unlabelled = sum(done.unlabelled for done in reach.compliance.values())
    if unlabelled and request.selection.target.open_ended:
        yield f"{unlabelled} other recording(s) named no person. Any of theirs among those stayed."
    if reach.lost:
        yield f"What {', '.join(reach.lost)} once held could not be looked at."
    for node in sorted(reach.restored.keys() - {*reach.lost}):
        yield f"{node} was wiped or restored from a backup. What it lost could not be looked at."


def _result(request: Request, requests: Sequence[Request]) -> Iterator[str]:
    if request.reapplied:
        yield "A restore of the state undid this deletion, and it was applied again, as a rewind."
    if request.replaced_method:
        yield f"Nothing was left to train on, so a rewind replaced {request.replaced_method}."
    if (target := request.attempt.rewound_to) is not None:
        measured = (
            "only SR was" if request.live or request.attempt.audited_version else "nothing was"
        )
        exact = f" That is exact, so {measured} measured." if is_exact(request, requests) else ""
        aside = "all that was collected since is set aside"
        yield f"The adapter went back to version {target}, and {aside}.{exact}"
        return
    if request.purging and request.shaped_from is None and not request.follows:
        yield "What this request sealed never shaped a version, so it erased none."
    if request.shaped_from and request.purging and request.attempt.erased_version is None:
        again = " again" if request.setbacks else ""
        yield f"The shared adapter was not erased{again}, and may still show the behaviour."
    if not request.outcome.limits:
        return
    if request.outcome.releases_undone:
        yield "What it had released is in quarantine again, since that may carry the behaviour."
    elif copies := sum(done.effort.relabelled for done in request.reach.compliance.values()):
        yield (
            f"The behaviour was found in only some of the action's dimensions. {copies} rollouts "
            "were copied with new actions in those, and with their own images and other actions."
        )
    yield from _sight(request)
    if (bli := request.evidence.before.bli) is None:
        yield "BLI was not measured: no comparable trajectories had been held out."
    elif bli.low <= 0.5:
        yield "The membership attack had no power even before the deletion."


def _sight(request: Request) -> Iterator[str]:
    """What the audit was able to see."""
    if request.outcome.by_paths:
        yield "An earlier release gave this verdict. Its audit compared only the gripper's paths."
        return
    for node, found in sorted(request.evidence.standouts.items()):
        sighting = request.evidence.sightings[node]
        if found == "unknown":
            yield f"The {sighting.size} recording(s) on {node} were too little to fit a witness to."
        elif found == "common":
            yield (
                f"The data on {node} behaves like the data that stays. The audit did find a "
                f"habit that was planted in it as a test: a shift of {sighting.planted} in one "
                "action. A smaller one may have gone unseen."
            )
        elif not request.deleted_task and request.outcome.behaviour in ("removed", "none_found"):
            yield _single_steps(node, request.evidence.after.on_frames.get(node, Examined()))
    if request.evidence.has_habit and request.outcome.irr is None:
        when = f"in {request.evidence.before.fsr.rollouts} rollouts before the request"
        yield f"IRR is undefined: {when}, FSR was not clearly above its floor."


def _single_steps(holder: str, examined: Examined) -> str:
    seen = examined.glimpses
    if seen and (seen.scratch.rate or 0) <= 0.5:
        most = max(0, difference(seen.own, seen.scratch).high)
        return (
            f"On the images of {holder}'s recordings, single steps of the behaviour may be left "
            f"in up to {most:.2f} more of the policy's tries than without the data."
        )
    why = "it mistakes too many ordinary steps" if seen else "that takes about 30 demonstrations"
    return f"The audit could not look for single steps of the behaviour of {holder}'s data: {why}."


def _course(ledger: Ledger, request: Request, requests: Sequence[Request]) -> Iterator[str]:
    adapters, manual = ledger.charged_adapters(request.id), ledger.manual_quarantines()
    if request.stage == "baseline" and (awaited := rewinding.awaited(request, requests)):
        yield f"It waits for request {awaited[0]}, since a rewind runs alone."
    if plan := request.attempt.schedule:
        if plan.infeasible:
            yield f"No schedule met every constraint. {plan.infeasible}"
        if plan.uplink_budget is not None and adapters > plan.uplink_budget:
            yield f"Work had to be repeated, which overran the budget of {plan.uplink_budget:g}."
    # What one request quarantined first, a later one may have had to quarantine too.
    forcing = {
        h.operator for h in manual if h.request and h.request <= request.id <= h.newest_request
    }
    if forcing and request.method.releases:
        yield f"{', '.join(sorted(forcing))} released quarantined data without evidence."
