"""Seeds by purpose, so that a repeated job draws the same numbers and no two jobs share them."""

import hashlib


def derive_seed(*purpose: str | int) -> int:
    """Of 32 bits, which is all that some simulators take."""
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:4], "big")
