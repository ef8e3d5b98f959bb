"""Messages as bytes: a line of JSON, then the message's tensors as safetensors."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from coordinator.protocol.errors import MuteError

PROTOCOL_VERSION = 6

Adapter = dict[str, NDArray[np.float32]]
Tensors = Annotated[SkipValidation[dict[str, Any]], Field(exclude=True, repr=False)]
"""A field of a message that travels as safetensors."""


class Record(BaseModel):
    """A validated value. Unknown fields are ignored, so that a later release may add some."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Message(Record):
    """A record that can be sent. Its class name is its kind on the wire."""

    kinds: ClassVar[dict[str, type["Message"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Message.kinds[cls.__name__] = cls


M = TypeVar("M", bound=Message)


class Failure(Message):
    """The reply to a call that could not be carried out."""

    reason: str


def encode(message: Message) -> bytes:
    kind = type(message)
    head = {"v": PROTOCOL_VERSION, "kind": kind.__name__, "body": message.model_dump(mode="json")}
    tensors = {
        f"{field}/{name}": np.ascontiguousarray(tensor)
        for field in _tensor_fields(kind)
        for name, tensor in getattr(message, field).items()
    }
    tail: bytes = safetensors.numpy.save(tensors) if tensors else b""
    return json.dumps(head, separators=(",", ":")).encode() + b"\n" + tail


def decode(*chunks: bytes | memoryview) -> Message:
    line, tail = _split(chunks)
    try:
        head = json.loads(line)
        if head["v"] != PROTOCOL_VERSION:
            raise MuteError(
                f"A message has protocol version {head['v']!r}, not {PROTOCOL_VERSION}. "
                "Install the same release of mute-edge everywhere."
            )
        kind = Message.kinds[head["kind"]]
        fields: dict[str, Adapter] = {field: {} for field in _tensor_fields(kind)}
        for key, tensor in safetensors.numpy.load(tail).items() if tail else ():
            field, name = key.split("/", 1)
            fields[field][name] = tensor
        return kind.model_validate(head["body"] | fields)
    except (ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        raise MuteError(f"A message is malformed ({type(error).__name__}).") from error


def expect(reply: Message, kind: type[M]) -> M:
    """`reply` if it is of the right kind. A `Failure` is raised, with its reason."""
    if isinstance(reply, kind):
        return reply
    if isinstance(reply, Failure):
        raise MuteError(reply.reason)
    raise MuteError(f"Expected the reply {kind.__name__}, and got {type(reply).__name__}.")


def _split(chunks: Sequence[bytes | memoryview]) -> tuple[bytes, bytes]:
    """At the first newline, with one copy of the tensors and not two."""
    for index, chunk in enumerate(chunks):
        before, newline, after = bytes(chunk).partition(b"\n")
        if newline:
            return b"".join([*chunks[:index], before]), b"".join([after, *chunks[index + 1 :]])
    return b"".join(chunks), b""


def _tensor_fields(kind: type[Message]) -> list[str]:
    return [name for name, field in kind.model_fields.items() if field.exclude]
