"""The coordinator's process: its answers to operators, and the loop that advances its work."""
