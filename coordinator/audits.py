"""Having the nodes measure an adapter."""

from functools import partial

from coordinator.fleet import Fleet
from coordinator.protocol.codec import Adapter
from coordinator.protocol.messages import Audit, Evaluate, Findings, Tally, TrainReference, Update
from coordinator.requests import Measurement, Request
from coordinator.rounds import check_update, merge_updates
from coordinator.statistics import total


def success_rate(fleet: Fleet, adapter: Adapter, request: int | None = None) -> Tally | None:
    """SR, over the nodes that take part. None if no node answered."""
    job = Evaluate(epoch=fleet.epoch, request=request, adapter=adapter)
    tallies = fleet.ask(dict.fromkeys(fleet.workers(), job), Tally)
    return total(tallies.values()) if tallies else None


def probe(fleet: Fleet, request: Request, adapter: Adapter, into: Measurement) -> bool:
    """Add FSR and BLI from the holders that have not given theirs. Whether all now have."""
    missing = set(request.holders) - into.findings.keys()
    job = Audit(epoch=fleet.epoch, request=request.id, adapter=adapter)
    asked = [node for node in fleet.ready() if node in missing]
    into.findings |= fleet.ask(dict.fromkeys(asked, job), Findings)
    return missing <= into.findings.keys()


def measure(fleet: Fleet, request: Request, adapter: Adapter, into: Measurement) -> bool:
    """`probe`, and then SR."""
    if not probe(fleet, request, adapter, into):
        return False
    into.success = into.success or success_rate(fleet, adapter, request.id)
    return into.success is not None


def train_reference(fleet: Fleet, request: int, shaped_from: int) -> Adapter | None:
    """A scratch adapter that the forget set had no part in. Its FSR is the floor.

    It is the newest unshaped version after one long round on unshaped data, and is never deployed
    for collection.
    """
    files = fleet.ledger.files
    base = files.version(files.newest_before(shaped_from))
    job = TrainReference(epoch=fleet.epoch, request=request, version=shaped_from - 1, adapter=base)
    check = partial(check_update, job.version, base)
    updates = fleet.ask(dict.fromkeys(fleet.workers(), job), Update, check=check)
    return merge_updates(base, updates, []) if updates else None
