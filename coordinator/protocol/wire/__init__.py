"""The messages, and how they cross the broker."""
