"""A published model's tokenizer, for which an instruction is only ever text."""

import re
from pathlib import Path

from tokenizers import Tokenizer

from models.checkpoint import Location
from models.errors import ModelError
from models.hub import Files, damaged, whole


def tokenizer_file(location: Location) -> Path:
    if isinstance(location, Path) and location.is_file():
        if location.suffix != ".json":
            raise ModelError(f"{location} is not a tokenizer.json. Set model.tokenizer to one.")
        return whole(location)
    return Files(location, "model.tokenizer").get("tokenizer.json")


class Text:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self._json = file.read_bytes()
            self._tokenizer = Tokenizer.from_buffer(self._json)
        except (OSError, ValueError) as error:
            raise damaged(file) from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        # Some control tokens, such as Qwen's <tool_call>, are not marked as special.
        self._controls = {
            index: token.content
            for index, token in self._tokenizer.get_added_tokens_decoder().items()
            if token.special or re.fullmatch("<.+>", token.content)
        }
        self._tokenizer.add_special_tokens(list(self._controls.values()))
        self._tokenizer.encode_special_tokens = True

    def size(self, added_tokens: bool) -> int:
        return int(self._tokenizer.get_vocab_size(with_added_tokens=added_tokens))

    def control(self, token: str) -> int:
        for index, content in self._controls.items():
            if content == token:
                return index
        raise self.mismatch(f"it has no {token} token")

    def ids(self, text: str) -> list[int]:
        """No control token is among them: one that merges have rebuilt is spelt out."""
        ids: list[int] = []
        for index in self._encode(text):
            if index in self._controls:
                ids += [each for letter in self._controls[index] for each in self._encode(letter)]
            else:
                ids.append(index)
        return ids

    def mismatch(self, reason: str) -> ModelError:
        return ModelError(
            f"{self._file} is not this checkpoint's tokenizer: {reason}. "
            "Set model.tokenizer to the one that it was trained with."
        )

    def save(self, file: Path) -> None:
        file.write_bytes(self._json)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)
