"""The life of a deletion, one durable step at a time. Any step can be repeated after a crash."""

import logging

from coordinator.deletion import audits, completion, planning, rewinding, tracing, watch, witnesses
from coordinator.deletion.request import Attempt, Request
from coordinator.fleet.nodes import Fleet
from coordinator.fleet.rounds import run_round
from coordinator.ledger.files import Damaged
from coordinator.method import verdict
from coordinator.method.statistics import regeneration
from coordinator.protocol.errors import Interrupted

log = logging.getLogger(__name__)


class Deletion:
    """A method for each stage, in their order. The request's record is all the state there is."""

    def __init__(self, fleet: Fleet, request: Request) -> None:
        self._fleet, self._ledger, self._request = fleet, fleet.ledger, request
        self._config, self._method = fleet.testbed.deletion, request.method

    def advance(self) -> bool:
        """Take the next step, unless it waits for a node or a round. Whether anything changed."""
        request, ledger, reach = self._request, self._ledger, self._request.reach
        was, version = request.model_copy(deep=True), ledger.version
        if request.stage != "closed":
            unconfirmed = {node for node in reach.involved if not reach.confirmed_by(node)}
            reach.retired = {n: who for n, who in ledger.retired().items() if n in unconfirmed}
        try:
            if tracing.outdated(request):
                self._trace_again()
            elif self._can_only_rewind():
                self._rewind_at_once()
            elif request.live and (obstacle := self._obstacle()):
                self._give_up(obstacle)
            elif self.urgent or not ledger.paused:
                getattr(self, f"_{request.stage}")()
        except Interrupted:
            ledger.save_request(request)
            raise
        if request != was:
            ledger.save_request(request)
            ledger.purge_files()
        if request.stage != was.stage:
            log.info("Request %d: %s, %s.", request.id, request.stage, request.state)
        return request != was or ledger.version != version

    @property
    def urgent(self) -> bool:
        """Whether its next step is one that no other request's job may hold up."""
        request = self._request
        overdue = self._ledger.now() > request.deadline_s
        overtaken = self._can_only_rewind() or tracing.outdated(request)
        return request.stage in ("seal", "purge") or overdue or overtaken

    def _seal(self) -> None:
        """Nodes seal when they sync. Tracing waits for those that may hold forget data.

        An exact method does not wait: it takes all that an absent node had for forget data.
        """
        request, reach, exact = self._request, self._request.reach, self._method.exact
        if not (exact or reach.compliance.keys() >= {*reach.suspects} - {*reach.retired}):
            return
        tracing.trace(self._fleet, request)
        wiped = reach.lost and request.selection.target.node
        if request.shaped_nothing:
            self._begin_purge("shaped nothing")
        elif exact or (request.holders and not wiped):
            request.move("traced")
        else:
            nodes = ", ".join(sorted({*reach.lost, *reach.restored}))
            self._give_up(
                f"The data that {nodes} trained on is out of reach, so it cannot be erased: its "
                "store was replaced or restored, or it left the config or was retired."
            )

    def _baseline(self) -> None:
        fleet, request, budget = self._fleet, self._request, self._config.uplink_budget
        if rewinding.awaited(request, self._ledger.requests()) or not fleet.workers():
            return
        if self._method.scheduled and not request.attempt.schedule:
            plan = planning.plan(fleet, request)
            if budget is not None and plan.uplink_adapters > budget:
                reason = "Not even an audit fits in deletion.uplink_budget, so nothing was erased."
                self._give_up(reason)
                return
            request.attempt.schedule = plan
        try:
            if not audits.baseline(fleet, request):
                return
        except Damaged:
            # An exact method is also the way out from a damaged erasure, whose SR stays unknown.
            if not self._method.exact:
                raise
        request.reach.in_time = request.holders
        request.move("measured")

    def _erase(self) -> None:
        if self._method.scheduled and not self._request.attempt.schedule:
            self._request.move("plan outdated")
        else:
            self._method.erase(self._fleet, self._request)

    def _repair(self) -> None:
        """Rounds without collection."""
        request, attempt = self._request, self._request.attempt
        done = self._ledger.count("repair", attempt.erased_version or 0, request.id)
        # After a rewind that purged at once, the deletion does not hang on them.
        pointless = self._nothing_left() or self._ledger.now() > request.deadline_s
        if request.can_score(len(self._ledger.requests())):
            # On demonstrations alone, the repair would undo what the rollouts had taught.
            watch.review(self._fleet, request)
        if not pointless and done < self._method.repair_rounds(self._fleet, request):
            run_round(
                self._fleet, request.id, attempt.schedule.repairers if attempt.schedule else ()
            )
        elif request.purging:
            request.move("nothing to audit")
        else:
            attempt.watch_from = self._ledger.version
            request.move("repaired")

    def _watch(self) -> None:
        """The loop runs the rounds: they are normal ones, shared by all requests."""
        fleet, request, config = self._fleet, self._request, self._config
        rounds = self._ledger.count("round", after=request.attempt.watch_from or 0)
        if not self._method.exact and witnesses.prepare(fleet, request):
            if (alarm := watch.alarm(fleet, request)) and self._erase_again(alarm):
                return
            # Any later, and the audit would not see what came of it.
            if 2 * rounds <= config.watch_rounds:
                watch.review(fleet, request)
        if rounds >= config.watch_rounds:
            request.move("watched")

    def _audit(self) -> None:
        request, config = self._request, self._config
        seen, outcome = request.evidence, request.outcome
        request.attempt.audited_version = request.attempt.audited_version or self._ledger.version
        if not audits.audit(self._fleet, request):
            return
        found = verdict.judge(seen, config, self._method.exact)
        again = verdict.erasure_would_help(seen, found, config)
        if again and self._erase_again(" ".join(found.reasons)):
            return
        outcome.irr = regeneration(seen.before.fsr, seen.after.fsr, seen.floor.fsr)
        outcome.behaviour, outcome.utility = found.behaviour, found.utility
        outcome.limits = config.model_dump(include={"max_irr", "max_sr_drop", "bli_margin"})
        outcome.reasons += found.reasons
        released = any(done.effort.won_back for done in request.reach.compliance.values())
        outcome.releases_undone = released and found.behaviour == "remains"
        self._begin_purge("judged")

    def _purge(self) -> None:
        """Nodes purge when they sync. This waits for their word."""
        ledger, request = self._ledger, self._request
        earlier = completion.overlapping(request, ledger.requests())
        waiting = request.reach.unconfirmed or any(each.stage != "closed" for each in earlier)
        if waiting and ledger.now() <= request.deadline_s:
            return
        # The receipt must not close over files that a crash has left.
        ledger.purge_files()
        request.outcome.reasons += completion.last_objections(request, ledger.requests())
        request.outcome.shared_with = [each.id for each in earlier]
        request.move("confirmed")

    def _nothing_left(self) -> bool:
        """Whether there is no node, or it or a later request takes the last demonstrations."""
        request, remaining = self._request, self._fleet.remaining()
        asked = remaining & self._ledger.enrolled().keys()
        later = (each for each in self._ledger.standing() if each.id > request.id)
        return not remaining or any(completion.takes_all(each, asked) for each in (request, *later))

    def _can_only_rewind(self) -> bool:
        request = self._request
        return request.live and (
            request.reapplied or (request.version > 0 and self._nothing_left())
        )

    def _rewind_at_once(self) -> None:
        """It needs no holder, no robot and no audit, so the purge need not wait either."""
        request, ledger = self._request, self._ledger
        with ledger.transaction():
            tracing.trace(self._fleet, request)
            if request.stage == "seal" and request.shaped_nothing:
                self._begin_purge("shaped nothing")
                return
            if request.method_name != "rewind":
                request.replaced_method, request.method_name = request.method_name, "rewind"
            request.attempt = Attempt()
            request.evidence.drop_audit()
            request.reach.in_time = request.holders
            request.move("no other way")
            request.method.erase(self._fleet, request)
            request.outcome.purge_below = request.attempt.erased_version
            ledger.save_request(request)

    def _obstacle(self) -> str | None:
        """Why the request can get no further."""
        fleet, request = self._fleet, self._request
        if self._ledger.now() > request.deadline_s:
            away = {*request.reach.suspects, *request.holders} - {*fleet.ready()}
            cause = f", with {', '.join(sorted(away))} absent or resting" if away else ""
            if still := sorted({*fleet.workers()} - {*fleet.movers(attended=True)}):
                cause += f", with {', '.join(still)} stopped or unattended"
            return f"The deadline passed in the {request.stage} stage{cause}."
        if request.stage == "seal":
            return None
        if not self._method.exact and (gone := request.reach.retired.keys() & {*request.holders}):
            return f"{', '.join(sorted(gone))} is retired, and was needed for the audit."
        return None

    def _trace_again(self) -> None:
        """A late holder joins an erasure that is not over yet. Else it fails the request."""
        request, shaped_from = self._request, self._request.shaped_from
        seen = request.evidence
        tracing.trace(self._fleet, request)
        if request.stage in ("baseline", "erase"):
            request.attempt.schedule = None
            request.move("plan outdated")
            if {*request.holders} - {*seen.sightings} or request.shaped_from != shaped_from:
                # The witnesses so far saw only part of the forget set.
                seen.drop_baseline()
            if request.shaped_from != shaped_from:
                seen.scratch_as_of = None

    def _erase_again(self, reason: str) -> bool:
        """Quarantine all that has any influence and go back to the erasure, if limits allow."""
        request, setbacks = self._request, [*self._request.setbacks, reason]
        if not self._method.scheduled or len(setbacks) >= self._config.max_erasures:
            return False
        plan = planning.plan(self._fleet, request.model_copy(update={"setbacks": setbacks}))
        if not plan.erasers or plan.seconds > request.deadline_s - self._ledger.now():
            return False
        log.warning("Request %d erases again. %s", request.id, reason)
        request.setbacks, request.attempt = setbacks, Attempt(schedule=plan)
        request.evidence.drop_audit()
        request.move("setback")
        tracing.trace(self._fleet, request)
        return True

    def _give_up(self, reason: str) -> None:
        """The data goes all the same, and what it shaped is contained."""
        self._request.outcome.reasons.append(reason)
        tracing.trace(self._fleet, self._request)
        self._begin_purge("given up")

    def _begin_purge(self, event: str) -> None:
        request = self._request
        request.outcome.purge_below = request.attempt.erased_version or self._ledger.version + 1
        request.move(event)
