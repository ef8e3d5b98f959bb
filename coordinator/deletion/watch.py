"""Between a request's rounds: releasing on evidence, and reading what the watch collected."""

from coordinator.deletion import audits
from coordinator.deletion.request import Request
from coordinator.fleet.nodes import Fleet
from coordinator.method import verdict
from coordinator.protocol.wire.messages import Review, Reviewed, total


def alarm(fleet: Fleet, request: Request) -> str | None:
    """Note how often the last round showed the habit. Why it cannot pass, if it showed that."""
    version, evidence = fleet.ledger.version - 1, request.evidence
    watched = version >= (request.attempt.watch_from or 0)
    if request.deleted_task or not watched or version in evidence.canaries:
        return None
    if (seen := audits.recall(fleet, request, [version])) is None:
        return None
    evidence.canaries[version] = habit = total(seen.habits.values())
    return verdict.alarm(evidence, habit, fleet.testbed.deletion) if evidence.particular else None


def review(fleet: Fleet, request: Request) -> None:
    """Each node once. One that is away until half-way through the watch keeps its quarantine."""
    config, erased = fleet.testbed.deletion, request.attempt.erased_version
    asked = [node for node in fleet.workers() if node not in request.reach.reviewed]
    if not (asked and request.method.releases and config.release and request.examined):
        return
    others = [each for each in fleet.ledger.requests() if each.id != request.id]
    judges = [each for each in (request, *others) if each.examined and each.live]
    habits = (each for each in judges if each.evidence.particular and not each.deleted_task)
    tasks = {each.id: each.evidence.habit_tasks for each in habits}
    panel = fleet.ledger.panel(judges)
    # A later request may have purged it.
    files = fleet.ledger.files
    adapter = files.version(erased) if config.relabel and erased in files.versions() else {}
    job = Review(epoch=fleet.epoch, request=request.id, panel=panel, tasks=tasks, adapter=adapter)
    for node, reply in fleet.ask(dict.fromkeys(asked, job), Reviewed).items():
        request.reach.reviewed.append(node)
        if done := request.reach.compliance.get(node):
            request.reach.compliance[node] = done.model_copy(update={"effort": reply.effort})
