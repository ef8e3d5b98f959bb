"""`mute-node`: the commands of one node."""

from edge_runtime.cli.commands import main as main
