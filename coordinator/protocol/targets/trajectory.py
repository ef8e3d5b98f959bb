"""Some trajectories, by their ids."""

from functools import cached_property

from coordinator.protocol.errors import MuteError
from coordinator.protocol.targets import Known, Reports, Stored, Target


class Kind(Target):
    plural = "trajectories"

    @cached_property
    def _ids(self) -> frozenset[str]:
        return frozenset(self.names)

    def check(self, known: Known) -> None:
        if missing := sorted(self._ids - {*known.trajectories}):
            raise MuteError(
                f"Unknown trajectory {missing[0]!r}: no node holds it, or it is deleted already."
                f"{known.doubt} `mute-node data list` shows a node's ids."
            )

    def covers(self, node: str, trajectory: Stored) -> bool:
        return trajectory.id in self._ids

    def may_be_on(self, node: str) -> bool:
        return False

    def overlaps(self, earlier: Reports, own: Reports, same_version: bool) -> bool:
        """A sealed id is refused at intake, so this takes two requests within one sync."""
        sealed = {digest for done in own.values() for digest in done.digests}
        return same_version and not self._ids <= sealed
