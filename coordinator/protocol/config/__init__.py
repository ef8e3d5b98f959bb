"""testbed.yaml: its sections, and reading it."""
