"""A deletion request: `request` is its record, and `stages` what happens to it, in order."""
