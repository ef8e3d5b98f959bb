"""All that one node has. The node then takes no further part."""

from collections.abc import Collection

from coordinator.protocol.errors import unknown
from coordinator.protocol.targets import Known, Reports, Stored, Target


class Kind(Target):
    @property
    def node(self) -> str:
        return self.names[0]

    @staticmethod
    def choices(known: Known) -> Collection[str]:
        return known.nodes

    def check(self, known: Known) -> None:
        if self.node not in known.nodes:
            raise unknown("node", self.node, known.nodes)

    def covers(self, node: str, trajectory: Stored) -> bool:
        return node == self.node

    def may_be_on(self, node: str) -> bool:
        return node == self.node

    def overlaps(self, earlier: Reports, own: Reports, same_version: bool) -> bool:
        return self.node in earlier and earlier[self.node].sealed > 0
