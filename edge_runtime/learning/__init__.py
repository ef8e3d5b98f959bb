"""Collecting rollouts, and training the head on them."""
