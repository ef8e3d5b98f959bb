"""All trajectories of one task, on every node. The task is then collected no more."""

from collections.abc import Collection

from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.targets import Known, Reports, Stored, Target


class Kind(Target):
    @property
    def task(self) -> str:
        return self.names[0]

    @staticmethod
    def choices(known: Known) -> Collection[str]:
        return known.tasks

    def check(self, known: Known) -> None:
        if self.task not in known.tasks:
            raise MuteError(f"{unknown('task', self.task, known.tasks)}{known.doubt}")

    def covers(self, node: str, trajectory: Stored) -> bool:
        return trajectory.task == self.task

    def may_be_on(self, node: str) -> bool:
        return True

    def overlaps(self, earlier: Reports, own: Reports, same_version: bool) -> bool:
        return any(self.task in done.tasks for done in earlier.values())
