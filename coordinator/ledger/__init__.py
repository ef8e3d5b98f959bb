"""The coordinator's durable state, and its only SQL."""
