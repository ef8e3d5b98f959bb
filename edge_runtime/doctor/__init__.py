"""`mute-node doctor`: whether this machine can be the node. See docs/jetson.md.

Modules here import torch only inside a check, so that a broken torch is a finding.
"""
