"""`python -m coordinator` is `mute`."""

from coordinator.cli import main

main()
