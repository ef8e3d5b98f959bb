"""The life of a deletion, one durable step at a time. Any step can be repeated after a crash."""

import logging

from coordinator import aggregation, audits
from coordinator.fleet import Fleet
from coordinator.influence import replay
from coordinator.protocol.codec import Adapter
from coordinator.protocol.messages import Arrival, Erase, Erased
from coordinator.requests import Request
from coordinator.rounds import run_round
from coordinator.statistics import regeneration
from coordinator.verdict import objections

log = logging.getLogger(__name__)

_EVERYTHING = Arrival(trained_from=0, collected_under=None, weight=1e12)
"""What is assumed of a node that never said what it held: all its data, from the start."""


class Deletion:
    """Each stage's method does what it can. The request's record is all the state there is."""

    def __init__(self, fleet: Fleet, request: Request) -> None:
        self._fleet, self._ledger, self._request = fleet, fleet.ledger, request
        self._config = fleet.testbed.deletion

    def advance(self) -> bool:
        """Take the next step, unless it waits for a node or a round. Whether anything changed."""
        request, ledger = self._request, self._ledger
        was, version = request.model_copy(deep=True), ledger.version
        if request.stage == "purge":
            self._confirm()
        elif ledger.now() > request.deadline_s:
            absent = ", ".join(
                sorted({*request.suspects, *request.holders} - {*self._fleet.ready()})
            )
            cause = f", with {absent} absent or resting" if absent else ""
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
        if request.stage != was.stage:
            log.info("Request %d: %s, %s.", request.id, request.stage, request.state)
        return request != was or ledger.version != version

    def _seal(self) -> None:
        """Nodes seal when they sync. Tracing waits for those that may hold forget data."""
        request = self._request
        if request.compliance.keys() >= set(request.suspects):
            self._trace()
            if request.shaped_from is None:
                self._begin_purge()
            else:
                request.stage = "baseline"

    def _trace(self) -> None:
        request = self._request
        arrivals = {node: [_EVERYTHING] for node in request.suspects}
        arrivals |= {node: list(done.arrivals) for node, done in request.compliance.items()}
        request.gamma = replay(self._ledger.steps(), arrivals, request.version, self._config.eta)

    def _reference(self) -> Adapter | None:
        request, files = self._request, self._ledger.files
        reference = files.reference(request.id)
        if reference is None:
            reference = audits.train_reference(self._fleet, request.id, request.shaped_from or 1)
            if reference:
                files.save_reference(request.id, reference)
        return reference

    def _baseline(self) -> None:
        fleet, request = self._fleet, self._request
        if (
            audits.measure(
                fleet, request, self._ledger.files.version(request.version), request.before
            )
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
                if ledger.count("round", after=len(request.gamma) - 1):
                    # What was collected while the holder was away is contained too.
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
        if self._request.erased_version is None:
            self._trace()
        self._begin_purge()

    def _begin_purge(self) -> None:
        request = self._request
        request.purge_below = request.erased_version or self._ledger.version + 1
        request.stage = "purge"

    def _confirm(self) -> None:
        ledger, request = self._ledger, self._request
        ledger.files.purge(ledger.requests(), ledger.version)
        if absent := [node for node in request.involved if not request.confirmed_by(node)]:
            if ledger.now() <= request.deadline_s:
                return
            request.reasons.append(
                f"{', '.join(absent)} had not confirmed the purge by the deadline. "
                "A node purges when it returns, before it does anything else."
            )
        late = set(request.holders) - request.floor.findings.keys()
        if request.method == "mute":
            late |= set(request.holders) - request.erasure_steps.keys()
        if late and not request.reasons:
            names = ", ".join(sorted(late))
            request.reasons.append(f"{names} reported trained-on copies too late for the erasure.")
        request.stage = "closed"
