"""The three ways to take a forget set out of the shared adapter. Each makes a new version."""

from coordinator.deletion import rewinding, tracing, witnesses
from coordinator.deletion.request import Request
from coordinator.fleet.nodes import Fleet
from coordinator.method import aggregation
from coordinator.protocol.wire.messages import Erase, Erased


def erase(fleet: Fleet, request: Request) -> None:
    """One holder's erasure. Its result replaces the shared adapter: a merge would dilute it."""
    ledger, plan = fleet.ledger, request.schedule
    assert plan
    waiting = [node for node in plan.erasers if node not in request.erasure_steps]
    if not waiting:
        request.erased_version = ledger.version if request.erasure_steps else None
        request.stage = "repair"
        return
    holder = next((node for node in waiting if node in fleet.ready()), None)
    if holder is None or not witnesses.prepare(fleet, request):
        return
    # Rounds go on while a holder rests, and must not make it start again. Its result then
    # supersedes them, which it may never do to another erasure.
    pinned = request.erasing_version
    if pinned is None or any(ledger.count(k, pinned) for k in ("erasure", "restart", "rewind")):
        request.erasing_version = pinned = ledger.version
    base = ledger.files.version(pinned)
    job = Erase(
        epoch=fleet.epoch,
        request=request.id,
        adapter=base,
        panel=ledger.panel([request]),
        shaped_from=request.shaped_from or 1,
        subspace_rank=plan.subspace_rank if holder == plan.erasers[0] else 0,
    )

    def check(erased: Erased) -> None:
        aggregation.check(erased.adapter, base)
        if job.subspace_rank:
            aggregation.check(erased.subspace, base, stacked=True)

    if erased := fleet.ask({holder: job}, Erased, check=check).get(holder):
        with ledger.db.transaction():
            if fleet.overtaken:
                return
            # What was collected since the first tracing is contained too.
            tracing.trace(ledger, request, fleet.testbed.deletion.eta)
            if job.subspace_rank:
                ledger.files.save_subspace(request.id, holder, erased.subspace)
            version = ledger.add_version("erasure", erased.adapter, request=request.id)
            request.erasure_steps[holder] = erased.steps
            if waiting == [holder]:
                request.erased_version, request.stage = version, "repair"
            ledger.save_request(request)


def restart(fleet: Fleet, request: Request) -> None:
    """The control: start again from version 0, with nothing contained."""
    ledger = fleet.ledger
    with ledger.db.transaction():
        first = ledger.files.version(0)
        request.erased_version = ledger.add_version("restart", first, request=request.id)
        request.stage = "repair"
        ledger.save_request(request)


def rewind(fleet: Fleet, request: Request) -> None:
    """Go back to the newest version that no deleted data shaped."""
    ledger = fleet.ledger
    with ledger.db.transaction():
        shaped = rewinding.shaped(rewinding.up_to(request, ledger.requests()), ledger.version)
        request.rewound_to = target = ledger.files.newest_before(ledger.version + 1, shaped)
        adapter = ledger.files.version(target)
        version = ledger.add_version("rewind", adapter, request=request.id, source=target)
        request.erased_version, request.stage = version, "repair"
        ledger.save_request(request)
