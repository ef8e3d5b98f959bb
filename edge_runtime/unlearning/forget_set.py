"""What a holder has of a forget set, and which part of it serves what."""

from collections.abc import Sequence
from typing import NamedTuple

from edge_runtime.data.store import Entry
from edge_runtime.node import Node

MAX_EXEMPLARS = 500
MAX_PROBES = 24


class ForgetSet(NamedTuple):
    members: list[Entry]
    """What was trained on."""
    non_members: list[Entry]


class Piece(NamedTuple):
    """Some of a trajectory's decisions."""

    entry: Entry
    rows: slice = slice(None)


def forget_set(node: Node, request: int) -> ForgetSet:
    sealed = node.store.forget_set(request)
    members = [entry for entry in sealed if entry.member]
    return ForgetSet(members, non_members(sealed, node.store.entries()))


def non_members(forget: Sequence[Entry], entries: Sequence[Entry]) -> list[Entry]:
    """Held-out data of the forget set, or recorded along with it. Other data differs in style."""
    ids = {entry.id for entry in forget}
    batches = {(entry.task, entry.source, entry.version) for entry in forget}
    return [
        entry
        for entry in entries
        if entry.held_out
        and (entry.id in ids or entry.state != "sealed")
        and (entry.task, entry.source, entry.version) in batches
    ]


def exemplars(forget: ForgetSet) -> list[Entry]:
    """What shows the forget set's own behaviour: its demonstrations, if it has any.

    Its rollouts show the whole fleet's behaviour.
    """
    members = forget.members
    return ([e for e in members if e.origin == "demonstration"] or members)[:MAX_EXEMPLARS]


def split(forget: ForgetSet) -> tuple[list[Piece], list[Piece]]:
    """What the witness is fitted to, and the probes: the frames on which policies are measured.

    The probes are a third of the set, held-out trajectories first. One or two trajectories are
    too few for that, so they give every other decision to each side.
    """
    shown = exemplars(forget)
    if len(shown) < 3:
        even, odd = slice(0, None, 2), slice(1, None, 2)
        return [Piece(each, even) for each in shown], [Piece(each, odd) for each in shown]
    unseen = [e for e in forget.non_members if e.state == "sealed" and e.origin == shown[0].origin]
    count = min(MAX_PROBES, (len(shown) + len(unseen) + 2) // 3)
    probes = [*unseen, *shown[:-2]][:count]
    return [Piece(each) for each in shown if each not in probes], [Piece(each) for each in probes]
