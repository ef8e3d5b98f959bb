"""What the coordinator does next: orders first, then deletions, then rounds."""

from coordinator.deletion import Deletion
from coordinator.fleet import Fleet
from coordinator.rounds import initialise, run_round


def step(fleet: Fleet) -> bool:
    """Do one piece of work. False if there is none, or it has to wait."""
    ledger = fleet.ledger
    fleet.sync()
    requests = ledger.requests()
    if ledger.epoch != fleet.epoch:
        return True
    if any(Deletion(fleet, each).advance() for each in requests if each.stage != "closed"):
        return True
    watching = any(request.stage == "watch" for request in requests)
    if ledger.paused or not (watching or ledger.round < ledger.target_round):
        return False
    if ledger.version < 0:
        return initialise(fleet)
    done = run_round(fleet)
    if any(request.purge_below == ledger.version for request in requests):
        # A request that failed before its erasure had to spare the version then deployed.
        ledger.files.purge(requests, ledger.version)
    return done or ledger.epoch != fleet.epoch
