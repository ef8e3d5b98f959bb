"""Pretraining of the nano backbones.

Nothing can be deleted from a frozen backbone, so none of what they learn from is a node's data.
"""
