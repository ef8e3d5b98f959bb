"""The life of a deletion, one durable step at a time. Any step can be repeated after a crash."""

import logging
from contextlib import suppress

from coordinator.deletion import (
    audits,
    completion,
    erasure,
    planning,
    rewinding,
    tracing,
    watch,
    witnesses,
)
from coordinator.deletion.request import Request
from coordinator.fleet.nodes import Fleet
from coordinator.fleet.rounds import run_round
from coordinator.ledger.files import Damaged
from coordinator.method import verdict
from coordinator.method.statistics import regeneration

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
        if request.stage != "closed":
            unconfirmed = {node for node in request.involved if not request.confirmed_by(node)}
            request.retired = {n: who for n, who in ledger.retired().items() if n in unconfirmed}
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
        elif not self._fleet.remaining():
            self._give_up("No node is left to repair and audit the adapter.")
        elif request.method != "rewind" and (gone := request.retired.keys() & set(request.holders)):
            self._give_up(f"{', '.join(sorted(gone))} is retired, and was needed for the audit.")
        elif not ledger.paused:
            stages = {
                "baseline": self._baseline,
                "erase": self._erase,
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
        """Nodes seal when they sync. Tracing waits for those that may hold forget data.

        A rewind does not wait: it takes all that an absent node had for forget data.
        """
        request, rewind = self._request, self._request.method == "rewind"
        if not (rewind or request.compliance.keys() >= {*request.suspects} - {*request.retired}):
            return
        self._trace()
        wiped = request.lost and request.selection.granularity == "client"
        if request.shaped_from is None and not (request.follows and request.version > 0):
            self._begin_purge()
        elif rewind or (request.holders and not wiped):
            request.stage = "baseline"
        else:
            nodes = ", ".join(sorted({*request.lost, *request.restored}))
            self._give_up(
                f"The data that {nodes} trained on is out of reach, so it cannot be erased: its "
                "store was replaced or restored, or it left the config or was retired."
            )

    def _lost(self) -> list[str]:
        """Nodes that may have trained on the forget set, and can no longer say."""
        selection, ledger = self._request.selection, self._ledger
        left = ledger.enrolled().keys() - {*self._fleet.testbed.node_names}
        left |= ledger.retired().keys() - self._request.compliance.keys()
        lost = (ledger.replaced_stores() | left) - {
            earlier.selection.targets[0]
            for earlier in ledger.requests()
            if earlier.id < self._request.id and earlier.selection.granularity == "client"
        }
        if selection.granularity == "task":
            return sorted(lost)
        unheard = set(self._request.suspects) - self._request.compliance.keys()
        return sorted(lost & {*selection.targets, *unheard & self._request.retired.keys()})

    def _trace(self) -> None:
        self._request.lost = self._lost()
        tracing.trace(self._ledger, self._request, self._config.eta)

    def _trace_again(self) -> None:
        """A late holder joins an erasure that is not over yet. Else it fails the request."""
        request, shaped_from = self._request, self._request.shaped_from
        self._trace()
        if request.stage in ("baseline", "erase"):
            request.stage, request.schedule = "baseline", None
            if {*request.holders} - {*request.sightings} or request.shaped_from != shaped_from:
                request.measure_anew()
            if request.shaped_from != shaped_from:
                request.scratch_as_of = None

    def _baseline(self) -> None:
        fleet, request = self._fleet, self._request
        if rewinding.awaited(request, self._ledger.requests()) or not fleet.workers():
            return
        if request.method == "rewind":
            self._baseline_of_a_rewind()
            return
        if request.method == "mute" and not (request.schedule or self._plan()):
            self._give_up(
                "Not even an audit fits in deletion.uplink_budget, so nothing was erased."
            )
        elif audits.baseline(fleet, request):
            request.stage, request.in_time = "erase", request.holders

    def _baseline_of_a_rewind(self) -> None:
        """A rewind is also the way out from a damaged erasure, whose SR then stays unknown."""
        with suppress(Damaged):
            if not audits.baseline(self._fleet, self._request):
                return
        self._request.stage = "erase"

    def _plan(self) -> bool:
        """Adopt the scheduler's choice, unless even that is over the uplink budget."""
        found, budget = planning.plan(self._fleet, self._request), self._config.uplink_budget
        if budget is not None and found.uplink_adapters > budget:
            return False
        self._request.schedule = found
        return True

    def _erase(self) -> None:
        request = self._request
        if request.method == "mute" and not request.schedule:
            request.stage = "baseline"
            return
        if request.method == "rewind":
            self._trace()
        ways = {"mute": erasure.erase, "retrain": erasure.restart, "rewind": erasure.rewind}
        ways[request.method](self._fleet, request)

    def _repair(self) -> None:
        """Rounds without collection: a few after an erasure, the whole history after a restart."""
        request, plan = self._request, self._request.schedule
        needed = plan.repair_rounds if plan else self._config.repair_rounds
        if request.method == "retrain":
            needed = request.round
        elif request.rewound_to is not None:
            needed = max(needed, self._fleet.testbed.training.warmup_rounds - request.rewound_to)
        if self._ledger.count("repair", request.erased_version or 0, request.id) < needed:
            run_round(self._fleet, request.id, plan.repairers if plan else ())
        else:
            request.watch_from, request.stage = self._ledger.version, "watch"

    def _watch(self) -> None:
        """The loop runs the rounds: they are normal ones, shared by all requests."""
        fleet, request, config = self._fleet, self._request, self._config
        rounds = self._ledger.count("round", after=request.watch_from or 0)
        if request.method != "rewind" and witnesses.prepare(fleet, request):
            if (alarm := watch.alarm(fleet, request)) and self._erase_again(alarm):
                return
            # Early, so that less is collected again, and the audit sees what came of it.
            if request.method == "mute" and config.release and 2 * rounds <= config.watch_rounds:
                watch.review(fleet, request)
        if rounds >= config.watch_rounds:
            request.stage = "audit"

    def _audit(self) -> None:
        request, config = self._request, self._config
        request.audited_version = request.audited_version or self._ledger.version
        if not audits.audit(self._fleet, request):
            return
        found = verdict.judge(request, config)
        again = verdict.erasure_would_help(request, found, config)
        if again and self._erase_again(" ".join(found.reasons)):
            return
        request.irr = regeneration(request.before.fsr, request.after.fsr, request.floor.fsr)
        request.behaviour, request.utility = found.behaviour, found.utility
        request.limits = config.model_dump(include={"max_irr", "max_sr_drop", "bli_margin"})
        request.reasons += found.reasons
        self._begin_purge()

    def _erase_again(self, reason: str) -> bool:
        """Quarantine all that has any influence and go back to the erasure, if limits allow."""
        request = self._request
        if request.method != "mute" or len(request.setbacks) + 1 >= self._config.max_erasures:
            return False
        again = request.model_copy(update={"setbacks": [*request.setbacks, reason]})
        plan = planning.plan(self._fleet, again)
        if not plan.erasers or plan.seconds > request.deadline_s - self._ledger.now():
            return False
        log.warning("Request %d erases again. %s", request.id, reason)
        request.begin_again(reason, plan)
        self._trace()
        return True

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
        earlier = completion.overlapping(request, ledger.requests())
        waiting = completion.unconfirmed(request) or any(each.stage != "closed" for each in earlier)
        if waiting and ledger.now() <= request.deadline_s:
            return
        # The receipt must not close over files that a crash has left.
        ledger.purge_files()
        request.reasons += completion.last_objections(request, ledger.requests())
        request.shared_with = [each.id for each in earlier]
        request.stage = "closed"
