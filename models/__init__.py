"""Policies: a frozen backbone run by an engine, and a trainable LoRA head."""
