"""Checking what a deletion would touch, and accepting it."""

from collections.abc import Mapping
from dataclasses import dataclass

from coordinator.deletion import planning
from coordinator.deletion.request import Method, Request
from coordinator.fleet.nodes import Fleet
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.task_names import task_named
from coordinator.protocol.wire.commands import Delete
from coordinator.protocol.wire.messages import Inventory, Selection, Survey
from coordinator.receipts.building import Document


@dataclass(frozen=True)
class Reach:
    """What the nodes hold of a selection."""

    selection: Selection
    inventories: Mapping[str, Inventory]
    absent: list[str]

    @property
    def digests(self) -> list[str]:
        return sorted({digest for each in self.inventories.values() for digest in each.digests})

    def document(self) -> Document:
        counts = {"demonstrations", "collected", "exposed"}
        return {
            "granularity": self.selection.granularity,
            "targets": list(self.selection.targets),
            "nodes": {
                node: each.model_dump(include=counts) for node, each in self.inventories.items()
            },
            "absent": self.absent,
        }


def preview(fleet: Fleet, selection: Selection, method: Method) -> Document:
    selection = by_name(fleet, selection)
    found = _reach(fleet, selection, method)
    plan = planning.preview(fleet, selection, found.inventories) if method == "mute" else None
    return found.document() | {"method": method, "plan": plan}


def by_name(fleet: Fleet, selection: Selection) -> Selection:
    """A task that was given by its sentence or its file, under the name that the nodes use."""
    if selection.granularity != "task" or len(selection.targets) > 1:
        return selection
    inventories, [written] = (
        _survey(fleet, Survey(selection=selection)).inventories,
        selection.targets,
    )
    if any(written in each.tasks for each in inventories.values()):
        return selection
    sentences = {
        name: text for each in inventories.values() for name, text in each.sentences.items()
    }
    return Selection(granularity="task", targets=(task_named(written, sentences) or written,))


def _reach(fleet: Fleet, selection: Selection, method: Method) -> Reach:
    if _followed(fleet, selection, method):
        return _survey(fleet, Survey(selection=selection))
    return locate(fleet, selection)


def locate(fleet: Fleet, selection: Selection) -> Reach:
    """Ask the nodes what they hold. Raises for a target that is unknown or already deleted."""
    kind, targets = selection.granularity, selection.targets
    if kind != "trajectory" and len(targets) > 1:
        raise MuteError(f"Name one {kind} at a time. Put a name with spaces in quotes.")
    _refuse_repeats(fleet, selection)
    known = _known(fleet)
    if kind == "client" and targets[0] not in known:
        raise unknown("node", targets[0], known)
    found = _survey(fleet, Survey(selection=selection))
    if kind == "client" and found.digests:
        found = _survey(fleet, Survey(selection=selection, digests=tuple(found.digests)))
    unasked = f" Could not ask {', '.join(found.absent)}." if found.absent else ""
    if kind == "task":
        tasks = {
            *fleet.testbed.world.tasks,
            *(t for h in found.inventories.values() for t in h.tasks),
        }
        if targets[0] not in tasks:
            raise MuteError(f"{unknown('task', targets[0], tasks)}{unasked}")
    if kind == "trajectory" and (missing := sorted(set(targets) - set(found.digests))):
        raise MuteError(
            f"Unknown trajectory {missing[0]!r}: no node holds it, or it is deleted already."
            f"{unasked} `mute-node data list` shows a node's ids."
        )
    return found


def accept(fleet: Fleet, command: Delete, operator: str) -> Request:
    """Write the request to the ledger. From then on, no update that used its data is merged."""
    ledger = fleet.ledger
    if repeated := [each for each in ledger.requests() if each.token == command.token]:
        return repeated[0]
    selection = by_name(fleet, command.selection)
    found = _reach(fleet, selection, command.method)
    held = {node: each.demonstrations + each.collected for node, each in found.inventories.items()}
    surveyed = {node: count for node, count in held.items() if count}
    suspects = set(surveyed)
    configured, enrolled = set(fleet.testbed.node_names), set(ledger.enrolled())
    configured -= ledger.retired().keys() - found.inventories.keys()
    confirmers = (configured & enrolled) - _gone(fleet)
    if selection.granularity == "client":
        suspects |= (configured & set(selection.targets)) - _gone(fleet)
    elif selection.granularity == "task":
        suspects |= confirmers & set(found.absent)
    with ledger.db.transaction():
        follows = _followed(fleet, selection, command.method)
        if not follows:
            _refuse_repeats(fleet, selection)
        request = Request(
            id=len(ledger.requests()) + 1,
            token=command.token,
            operator=operator,
            selection=selection,
            method=command.method,
            version=ledger.version,
            round=ledger.count("round"),
            deadline_s=ledger.now() + fleet.testbed.deletion.deadline,
            suspects=sorted(suspects),
            surveyed=surveyed,
            confirmers=sorted(confirmers | suspects),
            unasked=sorted((configured ^ enrolled) - suspects - _gone(fleet)),
            digests=found.digests,
            follows=follows,
        )
        ledger.save_request(request)
        ledger.save_clock()
    return request


def _followed(fleet: Fleet, selection: Selection, method: Method) -> int | None:
    """A rewind may repeat a request that has failed."""
    same = [
        each
        for each in fleet.ledger.requests()
        if each.selection.granularity == selection.granularity
        and set(each.selection.targets) == set(selection.targets)
    ]
    return same[-1].id if method == "rewind" and same and same[-1].state == "failed" else None


def _known(fleet: Fleet) -> set[str]:
    return {*fleet.testbed.node_names, *fleet.ledger.enrolled()}


def _survey(fleet: Fleet, survey: Survey) -> Reach:
    gone, known = _gone(fleet), _known(fleet)
    asked = sorted(fleet.transport.online().keys() - gone)
    replies = fleet.transport.ask(dict.fromkeys(asked, survey), fleet.testbed.timeouts.silence)
    inventories = {node: reply for node, reply in replies.items() if isinstance(reply, Inventory)}
    return Reach(survey.selection, inventories, sorted(known - gone - inventories.keys()))


def _gone(fleet: Fleet) -> set[str]:
    """Deleted clients that have purged all they had, and may be switched off."""
    named = ((each, each.selection.targets[0]) for each in fleet.ledger.requests())
    return {node for each, node in named if each.has_emptied(node)}


def _refuse_repeats(fleet: Fleet, selection: Selection) -> None:
    for request in fleet.ledger.requests():
        same = request.selection.granularity == selection.granularity
        if same and (both := sorted({*request.selection.targets} & {*selection.targets})):
            raise MuteError(
                f"The {selection.granularity} {both[0]!r} is deleted already, "
                f"by request {request.id} ({request.state})."
            )
