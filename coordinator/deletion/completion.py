"""What a purged request still waits for, and what beside its audit can fail it. No I/O."""

from collections.abc import Sequence

from coordinator.deletion import rewinding
from coordinator.deletion.request import Request


def overlapping(request: Request, requests: Sequence[Request]) -> list[Request]:
    """Earlier requests that sealed data which this one covers too. That data stays with them."""
    if request.follows:
        return []
    return [each for each in requests if each.id < request.id and _overlaps(each, request)]


def _overlaps(earlier: Request, request: Request) -> bool:
    targets, reports = set(request.selection.targets), earlier.compliance
    match request.selection.granularity:
        case "client":
            return any(done.sealed for node, done in reports.items() if node in targets)
        case "task":
            return any(targets & set(done.tasks) for done in reports.values())
        case "trajectory":
            # A sealed id is refused at intake, so this takes two requests within one sync.
            sealed = {digest for done in request.compliance.values() for digest in done.digests}
            return earlier.version == request.version and not targets <= sealed


def unconfirmed(request: Request) -> list[str]:
    awaited = (node for node in request.involved if node not in request.retired)
    return [node for node in awaited if not request.confirmed_by(node)]


def _may_hold_data(request: Request, node: str) -> bool:
    done = request.compliance.get(node)
    return bool(done.sealed) if done else node in request.suspects


def purged(request: Request) -> bool:
    """Whether every node that may have held the data has said that it is gone."""
    stranded = any(_may_hold_data(request, node) for node in request.retired)
    return request.purging and not unconfirmed(request) and not stranded


def too_late(request: Request) -> list[str]:
    """Holders that came to light after the erasure had begun."""
    late = [node for node in request.holders if node not in request.in_time]
    return late if request.shaped_from else []


def rewound_too_little(request: Request, requests: Sequence[Request]) -> bool:
    target = request.rewound_to or 0
    return target in rewinding.shaped(rewinding.up_to(request, requests), target)


def last_objections(request: Request, requests: Sequence[Request]) -> list[str]:
    reasons = []
    if absent := unconfirmed(request):
        reasons.append(
            f"{', '.join(absent)} had not confirmed the purge by the deadline. "
            "A node purges when it returns, before it does anything else."
        )
    reasons += [
        f"{node} was retired before it purged, so its disk may still hold the data."
        for node in request.retired
        if _may_hold_data(request, node)
    ]
    reasons += [
        f"Some of the data fell to request {each.id}, which is {each.state}."
        for each in overlapping(request, requests)
        if each.state != "verified" and request.rewound_to is None
    ]
    if (target := request.rewound_to) is not None:
        if rewound_too_little(request, requests):
            reasons.append(f"A late report shows that deleted data had shaped version {target}.")
        return reasons
    if (late := ", ".join(too_late(request))) and not request.reasons:
        reasons.append(f"{late} reported trained-on copies too late for the erasure.")
    return reasons
