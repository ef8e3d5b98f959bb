"""An operator's commands as typed calls, whatever carries them."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

from coordinator.deletion.dry_run import DryRun
from coordinator.fleet.quarantines import Quarantined
from coordinator.fleet.retirement import Retirement
from coordinator.fleet.status import Requests, Status
from coordinator.protocol.wire import commands
from coordinator.protocol.wire.codec import Message
from coordinator.protocol.wire.messages import Selection
from coordinator.receipts.model import Receipt
from coordinator.report.history import History
from coordinator.service.audit import Audited


@dataclass(frozen=True)
class Client:
    ask: Callable[[Message], object]
    """Gives the answer's JSON."""

    def status(self) -> Status:
        return Status.model_validate(self.ask(commands.GetStatus()))

    def requests(self) -> Requests:
        return Requests.model_validate(self.ask(commands.GetRequests()))

    def history(self) -> History:
        return History.model_validate(self.ask(commands.GetHistory()))

    def receipt(self, request: int | None) -> Receipt:
        return Receipt.model_validate(self.ask(commands.GetReceipt(request=request)))

    def run_until(self, round: int) -> Status:
        return Status.model_validate(self.ask(commands.RunUntil(round=round)))

    def set_paused(self, paused: bool) -> Status:
        return Status.model_validate(self.ask(commands.SetPaused(paused=paused)))

    def audit(self) -> Audited:
        return Audited.model_validate(self.ask(commands.AuditNow()))

    def quarantine(self, what: Selection, release: bool, request: int | None) -> Quarantined:
        token = uuid.uuid4().hex
        change = commands.SetQuarantine(
            selection=what, release=release, request=request, token=token
        )
        return Quarantined.model_validate(self.ask(change))

    def retire(self, node: str, undo: bool) -> Retirement:
        return Retirement.model_validate(self.ask(commands.Retire(node=node, undo=undo)))

    def dry_run(self, what: Selection, method: str) -> DryRun:
        return DryRun.model_validate(self.ask(commands.Preview(selection=what, method=method)))

    def delete(self, what: Selection, method: str, token: str = "") -> Receipt:
        command = commands.Delete(selection=what, method=method, token=token or uuid.uuid4().hex)
        return Receipt.model_validate(self.ask(command))
