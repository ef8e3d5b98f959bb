"""Experiments on the method. They drive the real coordinator and agents, in one process."""
