"""What an audit sees by: a request's scratch adapter, and a witness from each holder."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from coordinator.deletion.request import Request
from coordinator.fleet.nodes import Fleet
from coordinator.fleet.rounds import check_update, merge_updates
from coordinator.ledger.files import TensorFiles
from coordinator.method import aggregation
from coordinator.method.standout import standout
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire import panel
from coordinator.protocol.wire.codec import Adapter
from coordinator.protocol.wire.messages import (
    SCRATCH_ROUNDS,
    Compare,
    Compared,
    Fitted,
    FitWitness,
    TrainScratch,
    Update,
)


def prepare(fleet: Fleet, request: Request) -> bool:
    """Whether the request has them now.

    They are made anew after each later request, whose data they may have learned.
    """
    return _scratch(fleet, request) and _fit(fleet, request) and _compare(fleet, request)


def _scratch(fleet: Fleet, request: Request) -> bool:
    """The newest unshaped version after long rounds on unshaped data. Its FSR is the floor."""
    files, requests = fleet.ledger.files, fleet.ledger.requests()
    seen, shaped_from = request.evidence, request.shaped_from or 1
    if seen.scratch_as_of != len(requests):
        seen.scratch_rounds = 0
    while (turn := seen.scratch_rounds) < SCRATCH_ROUNDS:
        base = files.scratch(request.id) if turn else _unshaped(files, requests, shaped_from)
        job = TrainScratch(
            epoch=fleet.epoch, request=request.id, version=shaped_from - 1, adapter=base, turn=turn
        )
        check = partial(check_update, job.version, base)
        updates = fleet.ask(dict.fromkeys(fleet.workers(), job), Update, check=check)
        if not updates or fleet.overtaken:
            return False
        files.save_scratch(request.id, merge_updates(base, updates, []))
        seen.scratch_as_of, seen.scratch_rounds = len(requests), turn + 1
        seen.fitted = []
    return True


def _unshaped(files: TensorFiles, requests: Sequence[Request], shaped_from: int) -> Adapter:
    """What another request has yet to purge would bring its behaviour back."""
    others = {
        version
        for each in requests
        if each.shaped_from
        for version in range(each.shaped_from, each.attempt.erased_version or shaped_from)
    }
    return files.version(files.newest_before(shaped_from, but=others))


def _fit(fleet: Fleet, request: Request) -> bool:
    """A holder whose data has no behaviour of its own needs no second witness."""
    seen = request.evidence
    needed = {n for n in request.holders if seen.standouts.get(n, "particular") == "particular"}
    missing = needed - {*seen.fitted}
    scratch = fleet.ledger.files.scratch(request.id)
    job = FitWitness(epoch=fleet.epoch, request=request.id, adapter=scratch)
    asked = {node: job for node in fleet.ready() if node in missing}
    for node, reply in fleet.ask(asked, Fitted, check=partial(_check, scratch)).items():
        if reply.witness:
            fleet.ledger.files.save_witness(request.id, node, reply.witness)
        seen.sightings[node] = reply.sighting
        seen.fitted.append(node)
        if node in seen.standouts and not reply.sighting.sees:
            seen.standouts[node] = "unknown"
    return missing <= {*seen.fitted}


def _check(scratch: Adapter, fitted: Fitted) -> None:
    if not (fitted.witness or fitted.sighting.own.throughout.rollouts or fitted.sighting.sees):
        return
    adapter = dict(fitted.witness)
    scale = adapter.pop(panel.SCALE, np.empty(0))
    if scale.shape != (panel.SCALE_VALUES,) or not np.isfinite(scale).all():
        raise MuteError("Its witness has no scale.")
    if adapter.pop(panel.SPARED, np.empty(0)).ndim != 1:
        raise MuteError("Its witness's spared dimensions are not a list.")
    aggregation.check(adapter, scratch)


def _compare(fleet: Fleet, request: Request) -> bool:
    seen = request.evidence
    new = [node for node in seen.fitted if node not in seen.standouts]
    tasks = {node: each for node in new if (each := seen.sightings[node].tasks)}
    replies = {}
    if tasks:
        job = Compare(
            epoch=fleet.epoch,
            request=request.id,
            panel=panel.pack({request.id: fleet.ledger.files.witnesses(request.id, tasks)}),
            tasks=tasks,
            shaped_from=request.shaped_from or 1,
        )
        if not (replies := fleet.ask(dict.fromkeys(fleet.workers(), job), Compared)):
            return False
    for node in new:
        retained = [each.holders[node] for each in replies.values() if node in each.holders]
        seen.standouts[node] = standout(seen.sightings[node], retained)
    return True
