"""The nano backbones' tokenizer."""

import re
import zlib

BEGIN, END = 1, 2
"""The first and the last token of every prompt."""
_FIRST_WORD = 3


def hashed_prompt(instruction: str, vocab_size: int) -> list[int]:
    """Words are hashed below `vocab_size`, so any instruction has ids."""
    words = re.findall(r"\w+", instruction.casefold())
    ids = (_FIRST_WORD + zlib.crc32(word.encode()) % (vocab_size - _FIRST_WORD) for word in words)
    return [BEGIN, *ids, END]
