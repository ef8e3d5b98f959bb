"""Benchmarks: MUTE beside the stock way of doing the same, in one run."""
