"""What a receipt says in words about the limits of its result. No I/O."""

from collections.abc import Iterator, Sequence

from coordinator.deletion import completion, rewinding
from coordinator.deletion.request import Request
from coordinator.protocol.wire.messages import ManualQuarantine


def is_exact(request: Request, requests: Sequence[Request]) -> bool:
    return request.rewound_to is not None and not completion.rewound_too_little(request, requests)


def notes(
    request: Request,
    requests: Sequence[Request],
    holds: Sequence[ManualQuarantine],
    adapters: float,
) -> list[str]:
    """`adapters` is the uplink so far."""
    return [
        *_coverage(request),
        *_result(request, requests),
        *_course(request, requests, holds, adapters),
    ]


def _coverage(request: Request) -> Iterator[str]:
    for id in request.shared_with:
        yield f"Some of the data fell to request {id}: see its receipt."
    if unasked := ", ".join(node for node in request.unasked if node not in request.compliance):
        yield f"Not covered, having never joined, left the config or been retired: {unasked}."
    for node, operator in request.retired.items():
        yield f"{operator} retired {node}, which has not confirmed."
    if request.lost:
        yield f"What {', '.join(request.lost)} once held could not be looked at."
    for node in sorted(request.restored.keys() - {*request.lost}):
        yield f"{node} was wiped or restored from a backup. What it lost could not be looked at."


def _result(request: Request, requests: Sequence[Request]) -> Iterator[str]:
    if request.rewound_to is not None:
        exact = " That is exact, so only SR was measured." if is_exact(request, requests) else ""
        yield (
            f"The adapter went back to version {request.rewound_to}, and all that was collected "
            f"since is set aside.{exact}"
        )
        return
    if request.purging and request.shaped_from is None and not request.follows:
        yield "What this request sealed never shaped a version, so it erased none."
    if request.shaped_from and request.purging and request.erased_version is None:
        again = " again" if request.setbacks else ""
        yield f"The shared adapter was not erased{again}, and may still show the behaviour."
    if not request.limits:
        return
    yield from _sight(request)
    if (bli := request.before.bli) is None:
        yield "BLI was not measured: no comparable trajectories had been held out."
    elif bli.low <= 0.5:
        yield "The membership attack had no power even before the deletion."


def _sight(request: Request) -> Iterator[str]:
    """What the audit was able to see."""
    if request.by_paths:
        yield "An earlier release gave this verdict. Its audit compared only the gripper's paths."
        return
    for node, found in sorted(request.standouts.items()):
        sighting = request.sightings[node]
        if found == "unknown":
            yield f"The {sighting.size} recording(s) on {node} were too little to fit a witness to."
        elif found == "common":
            yield (
                f"The data on {node} behaves like the data that stays. The audit did find a "
                f"habit that was planted in it as a test: a shift of {sighting.planted} in one "
                "action. A smaller one may have gone unseen."
            )
    if request.has_habit and request.irr is None:
        yield (
            f"IRR is undefined: in {request.before.fsr.rollouts} rollouts before the request, FSR "
            "was not clearly above its floor."
        )


def _course(
    request: Request,
    requests: Sequence[Request],
    holds: Sequence[ManualQuarantine],
    adapters: float,
) -> Iterator[str]:
    if request.stage == "baseline" and (awaited := rewinding.awaited(request, requests)):
        yield f"It waits for request {awaited[0]}, since a rewind runs alone."
    if plan := request.schedule:
        if plan.infeasible:
            yield f"No schedule met every constraint. {plan.infeasible}"
        if plan.uplink_budget is not None and adapters > plan.uplink_budget:
            yield f"Work had to be repeated, which overran the budget of {plan.uplink_budget:g}."
    # What one request quarantined first, a later one may have had to quarantine too.
    forcing = {
        h.operator for h in holds if h.request and h.request <= request.id <= h.newest_request
    }
    if forcing and request.method == "mute":
        yield f"{', '.join(sorted(forcing))} released quarantined data without evidence."
