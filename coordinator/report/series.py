"""A history's figures, by round. A figure of version v stands at the round that made v."""

from collections.abc import Iterable
from typing import NamedTuple

from coordinator.receipts.building import Document


class Point(NamedTuple):
    figure: str
    request: int | None
    round: int
    value: float
    low: float | None = None
    high: float | None = None


def points(history: Document) -> list[Point]:
    """In the order of versions, within one figure of one request."""
    versions = history["versions"]
    rounds = [each["round"] for each in versions]
    found = [
        Point("success_rate", None, each["round"], each["successes"] / each["rollouts"])
        for each in versions
        if each["rollouts"]
    ]
    for request in history["requests"]:
        found += _of_a_request(request["receipt"], request["gamma"], rounds)
    return found


def requested_at(history: Document) -> dict[int, int]:
    """Each request's round."""
    versions, receipts = history["versions"], (each["receipt"] for each in history["requests"])
    before = {receipt["request"]: receipt["versions"]["before"] for receipt in receipts}
    return {id: 0 if at is None else versions[at]["round"] for id, at in before.items()}


def _of_a_request(receipt: Document, gamma: list[float], rounds: list[int]) -> Iterable[Point]:
    id, versions = receipt["request"], receipt["versions"]
    yield from (Point("gamma", id, *each) for each in zip(rounds, gamma, strict=False))
    for each in receipt["canaries"]:
        if each["rollouts"]:
            yield Point("canary_fsr", id, rounds[each["version"]], each["hits"] / each["rollouts"])
    for when in "before", "after":
        if versions[when] is None:
            continue
        round, bli = rounds[versions[when]], receipt["bli"][when]
        for figure in "sr", "fsr":
            if (value := receipt[figure][when]) is not None:
                yield Point(figure, id, round, value)
        if bli["auc"] is not None:
            yield Point("bli", id, round, bli["auc"], bli["low"], bli["high"])
