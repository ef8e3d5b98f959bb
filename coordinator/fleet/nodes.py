"""The nodes, as the ledger knows them: who has followed the orders, and who may be given work."""

import logging
from collections.abc import Callable, Mapping

from coordinator.fleet.transport import Transport
from coordinator.ledger.ledger import Ledger
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.release import code_digest, config_digest
from coordinator.protocol.wire.codec import M, Message, encode, expect
from coordinator.protocol.wire.messages import Effort, Job, Resting, Sync, Synced

log = logging.getLogger(__name__)


class Fleet:
    def __init__(self, testbed: Testbed, ledger: Ledger, transport: Transport) -> None:
        self.testbed, self.ledger, self.transport = testbed, ledger, transport
        self.epoch = ledger.epoch
        """The epoch of the last `sync`. Jobs carry it."""
        self.problems: dict[str, str] = {}
        """Why a node's last job failed."""
        self.damage: str | None = None
        """What holds up the coordinator's own work."""
        self.digests = {"release": code_digest(), "config": config_digest(testbed)}
        self._synced: dict[str, tuple[str, int]] = {}

    @property
    def overtaken(self) -> bool:
        """Whether the ledger has orders that came after the last `sync`."""
        return self.ledger.epoch != self.epoch

    def synced(self) -> list[str]:
        """The nodes that are online and have followed every order since they last started."""
        online = self.transport.online().items()
        return sorted(n for n, beat in online if self._synced.get(n) == (beat.boot, self.epoch))

    def ready(self) -> list[str]:
        """The synced nodes that are not resting."""
        resting = {node for node, beat in self.transport.online().items() if beat.resting}
        return [node for node in self.synced() if node not in resting]

    def workers(self) -> list[str]:
        """The ready nodes that are neither deleted nor retired."""
        departed = self.ledger.departed()
        return [node for node in self.ready() if node not in departed]

    def remaining(self) -> set[str]:
        """The same, of all nodes in the config."""
        return set(self.testbed.node_names) - self.ledger.departed()

    def known(self) -> set[str]:
        """The nodes of the config, and all that have ever joined."""
        return {*self.testbed.node_names, *self.ledger.enrolled()}

    def emptied(self) -> set[str]:
        """Deleted clients that have purged all they had, and may be switched off."""
        named = ((each, each.selection.target.node) for each in self.ledger.requests())
        return {node for each, node in named if node and each.reach.confirmed_by(node)}

    def quorum(self) -> int:
        return max(1, min(self.testbed.training.quorum, len(self.remaining())))

    def ask(
        self,
        calls: Mapping[str, Message],
        kind: type[M],
        *,
        charge: int | None = None,
        check: Callable[[M], None] = lambda _: None,
    ) -> dict[str, M]:
        """The good replies. All replies' bytes count towards the job's request, or `charge`."""
        accepted = {}
        for node, reply in self.transport.ask(calls, self.testbed.timeouts.job).items():
            call = calls[node]
            if request := call.request if isinstance(call, Job) else charge:
                self.ledger.charge(request, len(encode(reply)))
            if isinstance(reply, Resting):
                continue
            try:
                answer = expect(reply, kind)
                check(answer)
            except MuteError as error:
                self._complain(node, f"{type(call).__name__}: {error}")
            else:
                accepted[node] = answer
                self.problems.pop(node, None)
        return accepted

    def sync(self) -> None:
        """Bring every online node up to the ledger's orders. Their reports can add to those."""
        while True:
            with self.ledger.transaction():
                self.epoch, requests = self.ledger.epoch, self.ledger.requests()
                manual = self.ledger.manual_quarantines()
            online = self.transport.online()
            behind = online.keys() - set(self.synced())
            sync = Sync(
                ledger=self.ledger.id,
                epoch=self.epoch,
                orders=tuple(request.order() for request in requests),
                manual=manual,
                trained=self.ledger.last_trained() if behind else {},
            )
            newest = max((each.id for each in requests if each.stage != "closed"), default=None)
            replies = self.ask(dict.fromkeys(sorted(behind), sync), Synced, charge=newest)
            for node, reply in replies.items():
                self._record(node, reply)
                if self._same_model(node, reply.fingerprint):
                    self._synced[node] = online[node].boot, reply.epoch
            if not self.overtaken:
                return

    def _record(self, node: str, synced: Synced) -> None:
        with self.ledger.transaction():
            self.ledger.enrol(node, synced.store)
            if synced.forgotten_from is not None:
                self.ledger.note_restored(node, synced.forgotten_from)
            restored = None if node in self.emptied() else self.ledger.restored().get(node)
            forced = {each.request for each in self.ledger.manual_quarantines()}
            for request in self.ledger.requests():
                done, known = synced.requests.get(request.id), request.reach.compliance.get(node)
                if done and request.reach.confirmed_by(node) and request.id in forced:
                    self.record_efforts(node, {request.id: done.effort})
                elif done and not request.reach.confirmed_by(node):
                    if not known and restored is not None and request.may_cover(node, done):
                        request.reach.restored[node] = restored
                    if known and (
                        done.sealed < known.sealed or {*known.arrivals} - {*done.arrivals}
                    ):
                        # The node has lost data. What it once trained on still counts.
                        done = known.model_copy(update={"purged": done.purged})
                    request.reach.compliance[node] = done
                    request.reach.digests = sorted({*request.reach.digests, *done.digests})
                    self.ledger.save_request(request)

    def record_efforts(self, node: str, efforts: Mapping[int, Effort]) -> None:
        """Totals only rise. A store that was restored from a backup reports lower ones."""
        with self.ledger.transaction():
            for request in self.ledger.requests():
                done, effort = request.reach.compliance.get(node), efforts.get(request.id)
                if done and effort and _at_least(effort, done.effort):
                    request.reach.compliance[node] = done.model_copy(update={"effort": effort})
                    self.ledger.save_request(request)

    def _same_model(self, node: str, fingerprint: str) -> bool:
        if fingerprint != (shared := self.ledger.fingerprint(fingerprint)):
            self._complain(node, f"It runs {fingerprint}, and the shared adapter is for {shared}.")
        return fingerprint == shared

    def _complain(self, node: str, problem: str) -> None:
        if self.problems.get(node) != problem:
            log.warning("%s: %s", node, problem)
        self.problems[node] = problem


def _at_least(new: Effort, old: Effort) -> bool:
    return new.recollected >= old.recollected and (new.joules or 0) >= (old.joules or 0)
