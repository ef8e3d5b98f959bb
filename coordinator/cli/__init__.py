"""`mute`: the operator's commands, and how their results are shown."""

from coordinator.cli.commands import main as main
