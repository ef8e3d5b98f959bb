"""`python -m edge_runtime` is `mute-node`."""

from edge_runtime.cli import main

main()
