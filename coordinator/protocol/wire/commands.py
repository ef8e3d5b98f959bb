"""What an operator's shell sends to the coordinator. Each is safe to deliver twice."""

from typing import Any

from pydantic import Field

from coordinator.protocol.wire.codec import Message
from coordinator.protocol.wire.messages import Selection


class Answer(Message):
    document: dict[str, Any]


class Query(Message):
    """A command that only reads the ledger, and so works while the coordinator is down."""


class GetStatus(Query):
    pass


class GetRequests(Query):
    pass


class GetHistory(Query):
    pass


class GetReceipt(Query):
    request: int | None
    """None is the newest."""


class RunUntil(Message):
    round: int = Field(ge=0, le=10**9)


class SetPaused(Message):
    paused: bool


class AuditNow(Message):
    pass


class SetQuarantine(Message):
    selection: Selection
    release: bool
    request: int | None
    token: str


class Retire(Message):
    node: str
    undo: bool


class Preview(Message):
    selection: Selection
    method: str = "mute"


class Delete(Message):
    selection: Selection
    method: str
    token: str
