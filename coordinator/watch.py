"""What a request does between the watch rounds: canaries, and release on evidence."""

from coordinator import audits
from coordinator.fleet import Fleet
from coordinator.protocol.messages import Review, Reviewed
from coordinator.requests import Measurement, Request
from coordinator.verdict import resurgence


def alarm(fleet: Fleet, request: Request) -> str | None:
    """Try the deployed version once on a few canaries. Why it cannot pass, if they show that."""
    ledger, config = fleet.ledger, fleet.testbed.deletion
    version = ledger.version
    if version in request.canaries:
        return None
    seen, adapter = Measurement(), ledger.files.version(version)
    # A holder that is resting or away misses its canaries. The audit will wait for it.
    whole = audits.sample(fleet, request, adapter, version, config.canary_rollouts, seen)
    request.canaries[version] = seen.fsr
    return resurgence("Canaries", request.before, request.floor, seen, config) if whole else None


def review(fleet: Fleet, request: Request) -> None:
    """Each node once. One that is away for all these rounds keeps its quarantine."""
    asked = [node for node in fleet.workers() if node not in request.reviewed]
    job = Review(epoch=fleet.epoch, request=request.id)
    for node, reply in fleet.ask(dict.fromkeys(asked, job), Reviewed).items():
        request.reviewed.append(node)
        if done := request.compliance.get(node):
            request.compliance[node] = done.model_copy(update={"effort": reply.effort})
