"""Demonstrations that come from files or from a world's script."""
