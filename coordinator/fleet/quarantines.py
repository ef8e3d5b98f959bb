"""Operators' own quarantines and releases. Nodes take them with their orders."""

from coordinator.deletion import intake
from coordinator.fleet.nodes import Fleet
from coordinator.ledger import hold_log
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.wire.commands import SetQuarantine
from coordinator.protocol.wire.messages import ManualQuarantine
from coordinator.receipts.building import Document


def place(fleet: Fleet, command: SetQuarantine, operator: str) -> Document:
    ledger = fleet.ledger
    command = command.model_copy(update={"selection": intake.by_name(fleet, command.selection)})
    found = intake.locate(fleet, command.selection)
    if command.request is not None:
        methods = {request.id: request.method for request in ledger.requests()}
        if command.request not in methods:
            raise unknown("request", str(command.request), map(str, methods))
        if methods[command.request] == "rewind":
            raise MuteError("What a rewind has set aside stays out, or it would not be exact.")
    hold = ManualQuarantine(
        **command.model_dump(),
        digests=tuple(found.digests) if command.selection.granularity == "client" else (),
        newest_request=len(ledger.requests()),
        operator=operator,
    )
    hold_log.add(ledger, hold)
    counts = {
        node: each.demonstrations + each.collected for node, each in found.inventories.items()
    }
    return {
        "granularity": hold.selection.granularity,
        "targets": list(hold.selection.targets),
        "action": "release" if hold.release else "quarantine",
        "request": hold.request,
        "selected": counts,
        "absent": found.absent,
    }
