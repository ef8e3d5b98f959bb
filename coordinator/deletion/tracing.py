"""Keeping a request's γ true to the ledger and to what the nodes have reported."""

from coordinator.deletion.request import Request
from coordinator.ledger.ledger import Ledger
from coordinator.method.influence import replay
from coordinator.protocol.wire.messages import Arrival

_EVERYTHING = Arrival(trained_from=0, collected_under=None, weight=1e12)
"""What is assumed of a node that cannot say what it held: all its data, from the start."""


def trace(ledger: Ledger, request: Request, eta: float) -> None:
    """γ ends at the erasure, so that what the erased adapter collects is not quarantined."""
    arrivals = {node: [_EVERYTHING] for node in request.suspects}
    arrivals |= {node: list(done.arrivals) for node, done in request.compliance.items()}
    for node, first in request.restored.items():
        arrivals[node].append(_EVERYTHING.model_copy(update={"trained_from": first}))
    arrivals |= {node: [_EVERYTHING] for node in request.lost}
    gamma = replay(ledger.steps(), arrivals, request.version, eta)
    request.gamma = gamma[: request.erased_version or request.purge_below]
    request.traced_arrivals = _arrivals(request)


def outdated(request: Request) -> bool:
    """Whether a node that was away has since reported forget data."""
    return bool(request.gamma) and request.traced_arrivals != _arrivals(request)


def _arrivals(request: Request) -> int:
    return len(request.restored) + sum(len(done.arrivals) for done in request.compliance.values())
