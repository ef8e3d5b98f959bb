"""A receipt's three findings: on the data, on behaviour and on utility. No I/O."""

from collections.abc import Sequence
from typing import Literal

from coordinator.deletion import completion
from coordinator.deletion.request import Behaviour, Request, Utility
from coordinator.protocol.wire.codec import Record

_PASSING = ("removed", "exact", "none_found")


class Findings(Record):
    data: Literal["purged", "waiting"]
    behaviour: Behaviour | None
    """None where an earlier release gave the verdict, by comparing paths."""
    utility: Utility | None


def findings(request: Request, requests: Sequence[Request]) -> Findings:
    """Data that an earlier request sealed is judged by that one."""
    shared = [findings(each, requests) for each in completion.overlapping(request, requests)]
    purged = completion.purged(request) and all(each.data == "purged" for each in shared)
    behaviour, utility = _own(request)
    if request.rewound_to is not None:
        whole = not completion.rewound_too_little(request, requests)
        behaviour = "exact" if whole else "inconclusive"
    elif behaviour in _PASSING:
        others = {each.behaviour for each in shared}
        if "remains" in others:
            behaviour = "remains"
        elif "inconclusive" in others or completion.too_late(request):
            behaviour = "inconclusive"
        elif "removed" in others:
            behaviour = "removed"
    return Findings(data="purged" if purged else "waiting", behaviour=behaviour, utility=utility)


def _own(request: Request) -> tuple[Behaviour | None, Utility | None]:
    if request.by_paths:
        return None, None
    if request.purging and request.shaped_from is None and not request.follows:
        return "none_found", "kept"
    return request.behaviour, request.utility
