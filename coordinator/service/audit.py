"""`mute audit`: the deployed version, measured now. It changes no receipt's verdict."""

import time

from coordinator.deletion import audits
from coordinator.deletion.request import Request, Summary
from coordinator.fleet.nodes import Fleet
from coordinator.method.evidence import Measurement
from coordinator.method.sampling import FEWEST_TO_PASS
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.codec import Adapter, Record
from coordinator.protocol.wire.messages import Seen, Tally
from coordinator.receipts.model import Bli


class Probed(Summary):
    fsr: float | None
    """Unknown until the request has its witnesses."""
    bli: Bli


class Audited(Record):
    version: int
    sr: float | None
    rollouts: int
    requests: list[Probed]


def audit(fleet: Fleet) -> Audited:
    _await_orders(fleet)
    ledger, version = fleet.ledger, fleet.ledger.version
    if version < 0:
        raise MuteError("There is no adapter to audit yet. Use `run` first.")
    adapter = ledger.files.version(version)
    open_ones = [each for each in ledger.requests() if each.holders and not each.purging]
    rollouts = fleet.testbed.deletion.sr_rollouts * len(fleet.remaining())
    panel = ledger.panel(each for each in open_ones if not each.deleted_task)
    seen = audits.trial(fleet, adapter, rollouts, panel=panel)
    if seen is None:
        raise MuteError("No node could run the audit. `status` shows why.")
    probed = [_probed(fleet, each, adapter, seen) for each in open_ones]
    return Audited(version=version, sr=seen.success.rate, **dict(seen.success), requests=probed)


def _probed(fleet: Fleet, request: Request, adapter: Adapter, seen: Seen) -> Probed:
    now, habit = Measurement(), seen.habits.get(request.id, Tally())
    audits.examine(fleet, request, adapter, now)
    if task := request.deleted_task:
        rollouts = min(FEWEST_TO_PASS, fleet.testbed.deletion.fsr_rollouts)
        tried = audits.trial(fleet, adapter, rollouts, panel={}, task=task)
        habit = tried.success if tried else habit
    return Probed(**dict(request.summary()), fsr=habit.rate, bli=Bli.of(now))


def _await_orders(fleet: Fleet) -> None:
    """Right after a request, nodes take no job until they have sealed and contained."""
    give_up = time.monotonic() + fleet.testbed.timeouts.silence
    while time.monotonic() < give_up:
        sealing = any(request.stage == "seal" for request in fleet.ledger.requests())
        behind = fleet.transport.online().keys() - set(fleet.synced())
        if not (sealing or behind or fleet.overtaken):
            return
        time.sleep(0.1)
