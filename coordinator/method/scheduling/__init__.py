"""Choosing what each node does about a request. No I/O."""
