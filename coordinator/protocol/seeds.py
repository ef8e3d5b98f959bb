"""Seeds by purpose, so that a repeated job draws the same numbers and no two jobs share them."""

import hashlib


def derive_seed(*purpose: str | int) -> int:
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:7], "big")
