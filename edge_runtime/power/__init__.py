"""Telemetry, and the governor that keeps a node within its limits. See docs/power.md."""
