"""Keeping the adapter versions within `disk.coordinator`."""

from coordinator.deletion import rewinding
from coordinator.ledger.ledger import Ledger


def thin(ledger: Ledger, capacity: int) -> None:
    """What stays is spread over the history, so that a later rewind gives up little more.

    Version 0, the target of a rewind, and all since the oldest open request stay in any case. So
    do the newest two: the older stands in if the other is damaged.
    """
    files = ledger.files
    room = capacity // (files.adapter_bytes() or 1)
    if ledger.version < room or (excess := len(kept := files.versions()) - room) <= 0:
        return
    with ledger.transaction():
        newest, requests = ledger.version, ledger.requests()
        below = min([newest - 1, *(each.version for each in requests if each.stage != "closed")])
        unshaped = files.newest_before(newest + 1, rewinding.shaped(requests, newest))
        candidates = [each for each in kept if 0 < each < below and each != unshaped]
        # Odd versions first, then odd multiples of 2, and so on. The oldest first among equals.
        doomed = sorted(candidates, key=lambda version: (version & -version, version))[:excess]
        ledger.note_thinned(max(doomed, default=0))
    for version in doomed:
        files.version_file(version).unlink(missing_ok=True)
