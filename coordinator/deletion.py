"""The life of a deletion, one durable step at a time. Any step can be repeated after a crash."""

import logging

from coordinator import aggregation, audits, closing, tracing
from coordinator.fleet import Fleet
from coordinator.protocol.codec import Adapter
from coordinator.protocol.messages import Erase, Erased
from coordinator.requests import Measurement, Request
from coordinator.rounds import run_round
from coordinator.statistics import regeneration
from coordinator.verdict import objections

log = logging.getLogger(__name__)


class Deletion:
    """Each stage's method does what it can. The request's record is all the state there is."""

    def __init__(self, fleet: Fleet, request: Request) -> None:
        self._fleet, self._ledger, self._request = fleet, fleet.ledger, request
        self._config = fleet.testbed.deletion

    def advance(self) -> bool:
        """Take the next step, unless it waits for a node or a round. Whether anything changed."""
        request, ledger = self._request, self._ledger
        was, version = request.model_copy(deep=True), ledger.version
        if tracing.outdated(request):
            self._trace_again()
        elif request.stage == "purge":
            self._confirm()
        elif ledger.now() > request.deadline_s:
            away = {*request.suspects, *request.holders} - {*self._fleet.ready()}
            cause = f", with {', '.join(sorted(away))} absent or resting" if away else ""
            self._give_up(f"The deadline passed in the {request.stage} stage{cause}.")
        elif request.stage == "seal":
            self._seal()
        elif set(self._fleet.testbed.node_names) <= ledger.deleted_clients():
            self._give_up("No node is left to repair and audit the adapter.")
        elif not ledger.paused:
            stages = {
                "baseline": self._baseline,
                "erase": self._erase if request.method == "mute" else self._restart,
                "repair": self._repair,
                "watch": self._watch,
                "audit": self._audit,
            }
            stages[request.stage]()
        if request != was:
            ledger.save_request(request)
            ledger.purge_files()
        if request.stage != was.stage:
            log.info("Request %d: %s, %s.", request.id, request.stage, request.state)
        return request != was or ledger.version != version

    def _seal(self) -> None:
        """Nodes seal when they sync. Tracing waits for those that may hold forget data."""
        request = self._request
        if not request.compliance.keys() >= set(request.suspects):
            return
        request.lost = self._lost()
        self._trace()
        if request.shaped_from is None:
            self._begin_purge()
        elif request.holders and not (request.lost and request.selection.granularity == "client"):
            request.stage = "baseline"
        else:
            self._give_up(
                f"The data that {', '.join(request.lost)} trained on is out of reach, so it "
                "cannot be erased: its store was replaced, or it left the config."
            )

    def _lost(self) -> list[str]:
        """Nodes that may have trained on the forget set, and can no longer say."""
        selection, ledger = self._request.selection, self._ledger
        retired = ledger.enrolled().keys() - {*self._fleet.testbed.node_names}
        lost = (ledger.replaced_stores() | retired) - {
            earlier.selection.targets[0]
            for earlier in ledger.requests()
            if earlier.id < self._request.id and earlier.selection.granularity == "client"
        }
        if selection.granularity == "task":
            return sorted(lost)
        return sorted(lost & set(selection.targets))

    def _trace(self) -> None:
        tracing.trace(self._ledger, self._request, self._config.eta)

    def _trace_again(self) -> None:
        """A late holder joins an erasure that is not over yet. Else it fails the request."""
        request, shaped_from = self._request, self._request.shaped_from
        self._trace()
        if request.stage in ("baseline", "erase"):
            request.stage = "baseline"
            if request.shaped_from != shaped_from:
                request.floor, request.reference_as_of = Measurement(), None

    def _reference(self) -> Adapter | None:
        """Trained anew after each later request, whose forget set it may have learned from."""
        request, files = self._request, self._ledger.files
        newest = len(self._ledger.requests())
        if request.reference_as_of != newest:
            reference = audits.train_reference(self._fleet, request.id, request.shaped_from or 1)
            if reference is None or self._fleet.overtaken:
                return None
            files.save_reference(request.id, reference)
            request.reference_as_of = newest
        return files.reference(request.id)

    def _baseline(self) -> None:
        fleet, request = self._fleet, self._request
        before = self._ledger.files.version(request.version)
        if (
            audits.measure(fleet, request, before, request.before)
            and (reference := self._reference())
            and audits.probe(fleet, request, reference, request.floor)
        ):
            request.stage = "erase"

    def _erase(self) -> None:
        """One holder's erasure. Its result replaces the shared adapter: a merge would dilute it."""
        fleet, ledger, request = self._fleet, self._ledger, self._request
        waiting = [node for node in request.holders if node not in request.erasure_steps]
        holder = next((node for node in waiting if node in fleet.ready()), None)
        if holder is None or (reference := self._reference()) is None:
            return
        # Rounds go on while a holder rests, and must not make it start again. Its result then
        # supersedes them, which it may never do to another erasure.
        pinned = request.erasing_version
        if pinned is None or ledger.count("erasure", pinned) or ledger.count("restart", pinned):
            request.erasing_version = pinned = ledger.version
        base = ledger.files.version(pinned)
        job = Erase(
            epoch=fleet.epoch,
            request=request.id,
            adapter=base,
            reference=reference,
            shaped_from=request.shaped_from or 1,
            floor=request.floor.fsr.rate or 0,
        )

        def check(erased: Erased) -> None:
            aggregation.check(erased.adapter, base)
            aggregation.check(erased.subspace, base, stacked=True)

        if erased := fleet.ask({holder: job}, Erased, check=check).get(holder):
            with ledger.db.transaction():
                if self._fleet.overtaken:
                    return
                # What was collected since the first tracing is contained too.
                self._trace()
                ledger.files.save_subspace(request.id, holder, erased.subspace)
                version = ledger.add_version("erasure", erased.adapter, request=request.id)
                request.erasure_steps[holder] = erased.steps
                if waiting == [holder]:
                    request.erased_version, request.stage = version, "repair"
                ledger.save_request(request)

    def _restart(self) -> None:
        """The control: start again from version 0, with nothing contained."""
        ledger, request = self._ledger, self._request
        with ledger.db.transaction():
            first = ledger.files.version(0)
            request.erased_version = ledger.add_version("restart", first, request=request.id)
            request.stage = "repair"
            ledger.save_request(request)

    def _repair(self) -> None:
        """Rounds without collection: a few after an erasure, the whole history after a restart."""
        request = self._request
        needed = self._config.repair_rounds if request.method == "mute" else request.round
        if self._ledger.count("repair", request=request.id) < needed:
            run_round(self._fleet, repair_for=request.id)
        else:
            request.watch_from, request.stage = self._ledger.version, "watch"

    def _watch(self) -> None:
        """The director runs the rounds: they are normal ones, shared by all requests."""
        request = self._request
        if self._ledger.count("round", after=request.watch_from or 0) >= self._config.watch_rounds:
            request.stage = "audit"

    def _audit(self) -> None:
        request, config = self._request, self._config
        request.audited_version = request.audited_version or self._ledger.version
        adapter = self._ledger.files.version(request.audited_version)
        if not audits.measure(self._fleet, request, adapter, request.after):
            return
        request.irr = regeneration(request.before.fsr, request.after.fsr, request.floor.fsr)
        request.limits = config.model_dump(include={"max_irr", "max_sr_drop", "bli_margin"})
        request.reasons += objections(request.before, request.floor, request.after, config)
        self._begin_purge()

    def _give_up(self, reason: str) -> None:
        """The data goes all the same, and what it shaped is contained."""
        self._request.reasons.append(reason)
        self._trace()
        self._begin_purge()

    def _begin_purge(self) -> None:
        request = self._request
        request.purge_below = request.erased_version or self._ledger.version + 1
        request.stage = "purge"

    def _confirm(self) -> None:
        ledger, request = self._ledger, self._request
        earlier = closing.overlapping(request, ledger.requests())
        waiting = closing.unconfirmed(request) or any(each.stage != "closed" for each in earlier)
        if waiting and ledger.now() <= request.deadline_s:
            return
        # The receipt must not close over files that a crash has left.
        ledger.purge_files()
        request.reasons += closing.last_objections(request, earlier)
        request.shared_with = [each.id for each in earlier]
        request.stage = "closed"
