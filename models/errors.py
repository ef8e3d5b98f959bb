"""The error that this package's user is meant to read."""


class ModelError(Exception):
    """Says what happened, to what, and what to do next."""
