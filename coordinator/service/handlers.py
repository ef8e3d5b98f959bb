"""The coordinator's answers to operators."""

import time
from collections import Counter

from coordinator.deletion import audits, intake
from coordinator.deletion.request import Measurement, Request
from coordinator.fleet import quarantines, retirement
from coordinator.fleet.nodes import Fleet
from coordinator.ledger.ledger import Ledger
from coordinator.method.sampling import FEWEST_TO_PASS
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.wire import commands
from coordinator.protocol.wire.codec import Adapter, Message
from coordinator.protocol.wire.messages import Heartbeat, Seen, Tally
from coordinator.receipts.building import Document, bli_document, receipt
from coordinator.report.history import history


def handle(fleet: Fleet, operator: str, command: Message) -> commands.Answer:
    return commands.Answer(document=_document(fleet, operator, command))


def _document(fleet: Fleet, operator: str, command: Message) -> Document:
    ledger = fleet.ledger
    match command:
        case commands.GetStatus():
            return status(fleet)
        case commands.GetRequests():
            return {"requests": [_summary(request) for request in ledger.requests()]}
        case commands.GetHistory():
            setting = {"backbone": fleet.testbed.backbone, "world": fleet.testbed.world.name}
            with ledger.db.transaction():
                past = history(ledger, fleet.testbed.deletion.eta)
                return {"status": status(fleet), **setting, **past}
        case commands.Retire():
            return retirement.retire(fleet, command, operator)
        case commands.GetReceipt():
            return _receipt(ledger, command.request)
        case commands.RunUntil():
            if not fleet.remaining():
                raise MuteError("Every node has been deleted or retired. Add one to the config.")
            with ledger.db.transaction():
                ledger.db.set("target_round", max(command.round, ledger.target_round))
            return status(fleet)
        case commands.SetPaused():
            ledger.db.set("paused", command.paused)
            return status(fleet)
        case commands.AuditNow():
            return _audit(fleet)
        case commands.Preview():
            return intake.preview(fleet, command.selection, command.method)
        case commands.SetQuarantine():
            return quarantines.place(fleet, command, operator)
        case commands.Delete():
            return _receipt(ledger, intake.accept(fleet, command, operator).id)
    raise MuteError(f"The coordinator does not take {type(command).__name__} messages.")


def _receipt(ledger: Ledger, id: int | None) -> Document:
    """In one transaction, so that its figures are those of the link that it names."""
    with ledger.db.transaction():
        return receipt(ledger, _find(ledger.requests(), id))


def _find(requests: list[Request], id: int | None) -> Request:
    if not requests:
        raise MuteError("Nothing has been deleted yet, so there is no receipt.")
    by_id = {request.id: request for request in requests}
    if id is not None and id not in by_id:
        raise unknown("request", str(id), map(str, by_id))
    return requests[-1] if id is None else by_id[id]


def _summary(request: Request) -> Document:
    return {
        "request": request.id,
        "granularity": request.selection.granularity,
        "targets": list(request.selection.targets),
        "method": request.method,
        "state": request.state,
        "stage": request.stage,
    }


def status(fleet: Fleet) -> Document:
    ledger, online = fleet.ledger, fleet.transport.online()
    deleted, uplink = ledger.deleted_clients(), ledger.enrolled()
    retired, silences, requests = ledger.retired(), fleet.transport.silences(), ledger.requests()
    return {
        "testbed": fleet.testbed.name,
        "round": ledger.round,
        "target_round": ledger.target_round,
        "version": ledger.version if ledger.version >= 0 else None,
        "paused": ledger.paused,
        "problem": fleet.damage,
        "quorum": fleet.quorum(),
        "success_rate": ledger.last_rollouts().rate,
        "nodes": [
            {
                "name": name,
                "deleted": name in deleted,
                "retired": name in retired,
                "last_contact_s": silences.get(name),
                "drift": _drift(fleet, online.get(name)),
                "uplink_bytes": uplink.get(name, 0),
                "problem": fleet.problems.get(name),
                **_reported(online.get(name)),
            }
            for name in fleet.testbed.node_names
        ],
        "requests": [_summary(each) for each in requests if each.stage != "closed"],
        "request_states": dict(Counter(each.state for each in requests)),
    }


def _drift(fleet: Fleet, heartbeat: Heartbeat | None) -> list[str]:
    """What a node has that differs from the coordinator's."""
    own = fleet.digests.items()
    return [name for name, digest in own if heartbeat and getattr(heartbeat, name) != digest]


def _reported(heartbeat: Heartbeat | None) -> Document:
    fields = ("activity", "trajectories", "owed", "power", "full")
    known = heartbeat.model_dump(include=set(fields)) if heartbeat else dict.fromkeys(fields)
    return {"online": heartbeat is not None, **known}


def _await_orders(fleet: Fleet) -> None:
    """Right after a request, nodes take no job until they have sealed and contained."""
    give_up = time.monotonic() + fleet.testbed.timeouts.silence
    while time.monotonic() < give_up:
        sealing = any(request.stage == "seal" for request in fleet.ledger.requests())
        behind = fleet.transport.online().keys() - set(fleet.synced())
        if not (sealing or behind or fleet.overtaken):
            return
        time.sleep(0.1)


def _audit(fleet: Fleet) -> Document:
    """The deployed version, measured now. It changes no receipt's verdict."""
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
    return {
        "version": version,
        "sr": seen.success.rate,
        "rollouts": seen.success.rollouts,
        "requests": [_summary(each) | _probed(fleet, each, adapter, seen) for each in open_ones],
    }


def _probed(fleet: Fleet, request: Request, adapter: Adapter, seen: Seen) -> Document:
    """FSR is unknown until the request has its witnesses."""
    now, habit = Measurement(), seen.habits.get(request.id, Tally())
    audits.examine(fleet, request, adapter, now)
    if task := request.deleted_task:
        rollouts = min(FEWEST_TO_PASS, fleet.testbed.deletion.fsr_rollouts)
        tried = audits.trial(fleet, adapter, rollouts, panel={}, task=task)
        habit = tried.success if tried else habit
    return {"fsr": habit.rate, "bli": bli_document(now)}
