"""The frozen backbone on a node: opening it, calibrating it and caching its features."""
