"""Having the nodes measure an adapter: on stored frames, in ordinary rollouts, then in new ones."""

from collections.abc import Sequence

from coordinator.deletion import witnesses
from coordinator.deletion.request import Request
from coordinator.fleet import trials
from coordinator.fleet.nodes import Fleet
from coordinator.method import aggregation, verdict
from coordinator.method.evidence import Measurement
from coordinator.method.sampling import Draw, Sampler, most_rollouts
from coordinator.method.statistics import Sample, difference
from coordinator.protocol.wire.codec import Adapter
from coordinator.protocol.wire.messages import (
    Audit,
    Examined,
    Recall,
    Relearn,
    Seen,
    Tally,
    Trial,
    Weights,
    total,
)


def baseline(fleet: Fleet, request: Request) -> bool:
    """Measure the version before the request, and the floor. Whether that is complete."""
    adapter, before = fleet.ledger.files.version(request.version), request.evidence.before
    if not request.method.exact and not (
        witnesses.prepare(fleet, request) and examine(fleet, request, adapter, before)
    ):
        return False
    oldest = max(0, request.version - _recent_rounds(fleet))
    if not _recall_into(fleet, request, range(oldest, request.version + 1), before, stored=True):
        return False
    return _draw(fleet, request, _sampler(fleet, request).for_baseline())


def audit(fleet: Fleet, request: Request) -> bool:
    """Measure the version after the watch. Whether that is complete."""
    assert request.attempt.audited_version is not None
    version, after = request.attempt.audited_version, request.evidence.after
    adapter = fleet.ledger.files.version(version)
    glimpses = None if request.deleted_task else verdict.max_glimpses(fleet.testbed.deletion)
    if not request.method.exact and not (
        baseline(fleet, request)
        and examine(fleet, request, adapter, after, max_glimpses=glimpses)
        and (not request.method.releases or _relearn(fleet, request, adapter))
    ):
        return False
    if not request.deleted_task:
        given = trials.tasks_given(fleet, None).values()
        request.evidence.unseen_tasks = sorted({*request.evidence.habit_tasks}.difference(*given))
    oldest = max(request.attempt.watch_from or 0, version - _recent_rounds(fleet))
    if not _recall_into(fleet, request, range(oldest, version), after):
        return False
    return _draw(fleet, request, _sampler(fleet, request).for_audit())


def examine(
    fleet: Fleet,
    request: Request,
    adapter: Adapter,
    into: Measurement,
    attack: bool = True,
    max_glimpses: float | None = None,
) -> bool:
    """Add what stored frames show, from the holders that have not said. Whether all now have."""
    missing = set(request.holders) - into.on_frames.keys()
    if asked := [node for node in fleet.ready() if node in missing]:
        panel = fleet.ledger.panel([request])
        job = Audit(
            epoch=fleet.epoch,
            request=request.id,
            adapter=adapter,
            panel=panel,
            attack=attack,
            max_glimpses=max_glimpses,
        )
        into.on_frames |= fleet.ask(dict.fromkeys(asked, job), Examined)
    return missing <= into.on_frames.keys()


def recall(
    fleet: Fleet, request: Request, versions: Sequence[int], stored: bool = False
) -> Seen | None:
    """What ordinary collection showed. None if no node answered."""
    scoring = stored and not request.deleted_task and not request.method.exact
    job = Recall(
        epoch=fleet.epoch,
        request=request.id,
        versions=tuple(versions),
        panel=fleet.ledger.panel([request]) if scoring else {},
        task=request.deleted_task,
    )
    replies = fleet.ask(dict.fromkeys(fleet.workers(), job), Seen)
    return trials.summed(replies.values()) if replies else None


def _recent_rounds(fleet: Fleet) -> int:
    """How many rounds' rollouts stand for a version: as many as the second half of a watch."""
    return (fleet.testbed.deletion.watch_rounds + 1) // 2


def _sampler(fleet: Fleet, request: Request) -> Sampler:
    most = most_rollouts(fleet.testbed.deletion, len(fleet.remaining()), len(request.holders))
    return Sampler(request.evidence, fleet.testbed.deletion, most, request.method.exact)


def _recall_into(
    fleet: Fleet, request: Request, versions: range, into: Measurement, stored: bool = False
) -> bool:
    if into.success is None and (seen := recall(fleet, request, versions, stored)):
        into.success = Sample(**seen.success.model_dump())
        if not request.method.exact:
            into.fsr = Sample(**seen.habits.get(request.id, Tally()).model_dump())
    return into.success is not None


def _draw(fleet: Fleet, request: Request, draw: Draw | None) -> bool:
    """One look's rollouts. They count for both figures, unless one is of a deleted task."""
    if draw is None:
        return True
    files, into = fleet.ledger.files, getattr(request.evidence, draw.when)
    version = request.version if draw.when == "before" else request.attempt.audited_version or 0
    task = request.deleted_task if draw.figure == "fsr" else None
    scoring = not request.deleted_task and not request.method.exact
    success = into.success or Sample()
    job = Trial(
        epoch=fleet.epoch,
        request=request.id,
        adapter=files.scratch(request.id) if draw.when == "floor" else files.version(version),
        panel=fleet.ledger.panel([request]) if scoring else {},
        task=task,
        rollouts=draw.rollouts,
        purpose=draw.when,
        first=1_000_000 * len(request.setbacks) + success.rollouts + into.fsr.rollouts,
    )
    # Rollouts are resumed only under the same witnesses, which a restart must therefore keep.
    fleet.ledger.save_request(request)
    counted = into.counted.get(task or "", {})
    if (replies := trials.on_every_task(fleet, job, counted)) is None:
        return False
    added = {node: counted.get(node, 0) + each.success.rollouts for node, each in replies.items()}
    into.counted[task or ""], seen = counted | added, trials.summed(replies.values())
    habit = seen.success if task else seen.habits.get(request.id, Tally())
    first_own = draw.when == "after" and not (task or success.extra)
    if first_own and _worse(seen.success, habit, success, into.fsr):
        success = Sample()
        into.fsr = into.fsr if request.deleted_task else Sample()
    into.fsr = into.fsr.enlarged(habit, draw.look and bool(habit.rollouts))
    if not task:
        into.success = success.enlarged(seen.success, draw.look)
    # With no task left, no rollout can be made, and none is waited for.
    return not seen.success.rollouts


def _worse(success: Tally, habit: Tally, usual_success: Tally, usual_habit: Tally) -> bool:
    """Whether a version's own rollouts show that those of its forerunners cannot stand for it."""
    return difference(usual_success, success).low > 0 or difference(habit, usual_habit).low > 0


def _relearn(fleet: Fleet, request: Request, adapter: Adapter) -> bool:
    """The relearning probe, on the node that has released the most. Whether it is complete."""
    if not request.evidence.particular:
        return True
    files, newest = fleet.ledger.files, len(fleet.ledger.requests())
    if request.evidence.relearned_as_of != newest:
        released = {node: done.effort.won_back for node, done in request.reach.compliance.items()}
        chosen = sorted(fleet.workers(), key=lambda node: -released.get(node, 0))[:1]
        job = Relearn(epoch=fleet.epoch, request=request.id, adapter=adapter)
        replies = fleet.ask(
            dict.fromkeys(chosen, job),
            Weights,
            check=lambda w: aggregation.check(w.adapter, adapter),
        )
        if not replies or fleet.overtaken:
            return False
        files.save_relearned(request.id, replies[chosen[0]].adapter)
        request.evidence.relearned, request.evidence.relearned_as_of = Measurement(), newest
    relearned = request.evidence.relearned
    if not examine(fleet, request, files.relearned(request.id), relearned, attack=False):
        return False
    relearned.fsr = Sample(**total(each.fsr for each in relearned.on_frames.values()).model_dump())
    return True
