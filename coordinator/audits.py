"""Having the nodes measure an adapter."""

from functools import partial

from coordinator import aggregation
from coordinator.fleet import Fleet
from coordinator.protocol.codec import Adapter
from coordinator.protocol.messages import (
    Audit,
    Canaries,
    Evaluate,
    Findings,
    Job,
    Relearn,
    Tally,
    TrainReference,
    Update,
    Weights,
)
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
    job = Audit(epoch=fleet.epoch, request=request.id, adapter=adapter)
    into.findings |= fleet.ask(_for_the_unheard(fleet, request, into, job), Findings)
    return not _unheard(request, into)


def measure(fleet: Fleet, request: Request, adapter: Adapter, into: Measurement) -> bool:
    """`probe`, and then SR."""
    if not probe(fleet, request, adapter, into):
        return False
    into.success = into.success or success_rate(fleet, adapter, request.id)
    return into.success is not None


def sample(
    fleet: Fleet, request: Request, adapter: Adapter, version: int, rollouts: int, into: Measurement
) -> bool:
    """As `probe`, for FSR alone, and with starts that `version` decides."""
    job = Canaries(
        epoch=fleet.epoch, request=request.id, version=version, adapter=adapter, rollouts=rollouts
    )
    for node, tally in fleet.ask(_for_the_unheard(fleet, request, into, job), Tally).items():
        into.findings[node] = Findings(fsr=tally, attack=None)
    return not _unheard(request, into)


def _unheard(request: Request, into: Measurement) -> set[str]:
    return set(request.holders) - into.findings.keys()


def _for_the_unheard(fleet: Fleet, request: Request, into: Measurement, job: Job) -> dict[str, Job]:
    missing = _unheard(request, into)
    return {node: job for node in fleet.ready() if node in missing}


def relearn(fleet: Fleet, request: Request, adapter: Adapter) -> bool:
    """The relearning probe, on the node that has released the most. Whether it is complete."""
    files, newest = fleet.ledger.files, len(fleet.ledger.requests())
    if request.relearned_as_of != newest:
        released = {node: done.effort.released for node, done in request.compliance.items()}
        chosen = sorted(fleet.workers(), key=lambda node: -released.get(node, 0))[:1]
        job = Relearn(epoch=fleet.epoch, request=request.id, adapter=adapter)
        replies = fleet.ask(
            dict.fromkeys(chosen, job),
            Weights,
            check=lambda w: aggregation.check(w.adapter, adapter),
        )
        if not replies or fleet.overtaken:
            return False
        files.save_relearned(request.id, replies[chosen[0]].adapter)
        request.relearned, request.relearned_as_of = Measurement(), newest
    rollouts = 1 + fleet.testbed.deletion.fsr_rollouts // 2
    return sample(fleet, request, files.relearned(request.id), 0, rollouts, request.relearned)


def reference(fleet: Fleet, request: Request) -> Adapter | None:
    """A scratch adapter that the forget set had no part in. Its FSR is the floor.

    It is the newest unshaped version after one long round on unshaped data, and is never deployed
    for collection. It is trained anew after each later request, whose data it may have learned.
    """
    files, requests = fleet.ledger.files, fleet.ledger.requests()
    if request.reference_as_of != len(requests):
        shaped_from = request.shaped_from or 1
        # What another request has yet to purge would bring its behaviour back.
        others = {
            version
            for each in requests
            if each.shaped_from
            for version in range(each.shaped_from, each.erased_version or shaped_from)
        }
        base = files.version(files.newest_before(shaped_from, but=others))
        job = TrainReference(
            epoch=fleet.epoch, request=request.id, version=shaped_from - 1, adapter=base
        )
        check = partial(check_update, job.version, base)
        updates = fleet.ask(dict.fromkeys(fleet.workers(), job), Update, check=check)
        if not updates or fleet.overtaken:
            return None
        files.save_reference(request.id, merge_updates(base, updates, []))
        request.reference_as_of = len(requests)
    return files.reference(request.id)
