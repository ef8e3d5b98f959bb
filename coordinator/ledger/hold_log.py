"""Operators' quarantines and releases in the ledger, oldest first."""

from pydantic import TypeAdapter

from coordinator.ledger.ledger import Ledger
from coordinator.protocol.wire.messages import ManualQuarantine

_HOLDS = TypeAdapter(tuple[ManualQuarantine, ...])


def read(ledger: Ledger) -> tuple[ManualQuarantine, ...]:
    return _HOLDS.validate_json(ledger.db.setting("holds", "[]"))


def add(ledger: Ledger, hold: ManualQuarantine) -> None:
    """Once for a token. The epoch rises, so a round that is under way is not merged."""
    with ledger.db.transaction():
        earlier = read(ledger)
        if hold.token not in (each.token for each in earlier):
            ledger.db.set("holds", _HOLDS.dump_json((*earlier, hold)).decode())
            ledger.db.set("epoch", ledger.epoch + 1)
