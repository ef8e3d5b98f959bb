"""Flashing a Jetson with NVIDIA's scripts. See docs/jetson.md."""
