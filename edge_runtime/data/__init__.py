"""Trajectories, and the store that keeps them."""
