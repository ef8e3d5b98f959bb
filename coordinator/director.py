"""What the coordinator does next: orders first, then deletions, then re-collection and rounds."""

from coordinator import tracing
from coordinator.deletion import Deletion
from coordinator.fleet import Fleet
from coordinator.recollection import Recollection
from coordinator.rounds import initialise, run_round


class Director:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._recollection = Recollection(fleet)
        fleet.ledger.purge_files()

    def step(self) -> bool:
        """Do one piece of work. False if there is none, or it has to wait."""
        fleet, ledger = self._fleet, self._fleet.ledger
        fleet.sync()
        requests = ledger.requests()
        if fleet.overtaken:
            return True
        # A closed request is traced again if a late report calls for it: a rewind relies on that.
        due = (each for each in requests if each.stage != "closed" or tracing.outdated(each))
        if any(Deletion(fleet, each).advance() for each in due):
            return True
        if ledger.paused:
            return False
        watching = any(request.stage == "watch" for request in requests)
        idle = not watching and ledger.round >= ledger.target_round
        # Replacements are of use only if an erased adapter collects them.
        erased = all(request.state != "pending" for request in requests)
        recollected = erased and self._recollection.offer(idle)
        if idle:
            return recollected
        if ledger.version < 0:
            return initialise(fleet)
        done = run_round(fleet)
        if any(request.purge_below == ledger.version for request in requests):
            # A request that failed before its erasure had to spare the version then deployed.
            ledger.purge_files()
        return done or fleet.overtaken
