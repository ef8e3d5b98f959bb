"""Offering nodes the chance to replace what was quarantined, with the budget they can spare."""

from coordinator.fleet.nodes import Fleet
from coordinator.ledger.ledger import Ledger
from coordinator.method import recovery
from coordinator.protocol.wire.codec import encode
from coordinator.protocol.wire.messages import Recollect, Recollected

RETRY_S = 2.0
"""How long an idle testbed leaves a node that had nothing to spare."""


class Recollection:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._exhausted: dict[str, int] = {}
        """The version under which a node has tried everything that it owes."""
        self._retry_at: dict[str, float] = {}

    def offer(self, idle: bool) -> bool:
        """Before a round, or again and again while none is due. Whether any node took it up."""
        fleet, ledger = self._fleet, self._fleet.ledger
        version = ledger.version
        owing = {node for node, beat in fleet.transport.online().items() if beat.owed}
        asked = [
            node
            for node in fleet.movers(attended=True)
            if node in owing
            and self._exhausted.get(node) != version
            and not (idle and ledger.now() < self._retry_at.get(node, 0))
        ]
        if not asked:
            return False
        adapter, mark = ledger.files.version(version), ledger.lineage.of_version(version)
        job = Recollect(
            epoch=fleet.epoch,
            version=version,
            adapter=adapter,
            mark=mark,
            idle=idle,
            regained=() if fleet.testbed.deletion.recollect_all else _regained(ledger),
        )
        replies = fleet.ask(dict.fromkeys(asked, job), Recollected)
        for node in asked:
            reply = replies.get(node)
            if reply and not reply.untried:
                self._exhausted[node] = version
            if reply and (reply.attempts or job.regained):
                fleet.record_efforts(node, reply.efforts)
            if reply and reply.attempts:
                ledger.charge(max(reply.efforts), len(encode(reply)))
            else:
                self._retry_at[node] = ledger.now() + RETRY_S
        return any(reply.attempts for reply in replies.values())


def _regained(ledger: Ledger) -> tuple[int, ...]:
    """The requests since whose repair the ordinary rollouts succeed as they did before it."""
    made = [row.tally for row in ledger.timeline()]
    return tuple(
        request.id
        for request in ledger.requests()
        if (resumed := request.attempt.watch_from) is not None
        and recovery.is_back(made[: request.version + 1], made[resumed + 1 :])
    )
