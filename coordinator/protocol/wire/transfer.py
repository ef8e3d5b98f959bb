"""Bytes across a lossy pipe, in checksummed chunks that resume where the receiver stands.

Nothing here does I/O or reads a clock.
"""

import uuid
from collections.abc import Callable
from functools import reduce
from typing import Literal, Protocol

from pydantic import Field
from zlib_ng.zlib_ng import crc32

from coordinator.protocol.wire.codec import Record

CHUNK_BYTES = 256 * 1024
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
WINDOW = 4
"""Chunks in flight. Mosquitto drops what a slow subscriber cannot take."""
BUNDLE = 4
"""Chunks in one MQTT message on a fast link, where messages cost more than their bytes do."""
FAST_CHUNKS_A_SECOND = 32
"""On a slower link, heartbeats would wait too long behind the two bundles in flight."""
FIRST_RETRY_S, LAST_RETRY_S = 1.0, 8.0


class Frame(Record):
    """The header of one MQTT message of a call."""

    v: Literal[1] = 1
    call: str = Field(max_length=64)
    leg: Literal["call", "reply"]
    kind: Literal["chunk", "probe", "ack"]
    index: int = Field(default=0, ge=0)
    """A chunk's place, or in an ack the number of chunks that the receiver has."""
    total: int = Field(default=0, ge=0, le=MAX_MESSAGE_BYTES // CHUNK_BYTES)
    digest: str = ""
    """Tells a message from the one that a restarted sender has in its place."""
    crc: int = 0
    message_crc: int = 0

    def pack(self, chunks: bytes | memoryview = b"") -> bytes:
        return self.model_dump_json().encode() + b"\n" + chunks


def unpack(payload: bytes) -> tuple[Frame, memoryview]:
    """Raises ValueError for a damaged or foreign payload."""
    start = payload.find(b"\n") + 1
    frame, chunks = Frame.model_validate_json(payload[:start]), memoryview(payload)[start:]
    if len(chunks) > BUNDLE * CHUNK_BYTES or crc32(chunks) != frame.crc:
        raise ValueError("a chunk does not match its checksum")
    return frame, chunks


class Parcel:
    """A message with its checksum, which is worked out once however many it goes to."""

    def __init__(self, data: bytes) -> None:
        self.data, self.crc, self.digest = memoryview(data), crc32(data), uuid.uuid4().hex


class Sender:
    """Sends chunks ahead of the acks. After a silence it asks where the receiver stands."""

    def __init__(
        self, call: str, leg: Literal["call", "reply"], parcel: Parcel, fast: bool = False
    ) -> None:
        """`fast` is how the last message to this receiver found the link."""
        self._data, self.fast = parcel.data, fast
        self._total = max(1, -(-len(parcel.data) // CHUNK_BYTES))
        self._probe = Frame(
            call=call,
            leg=leg,
            kind="probe",
            total=self._total,
            digest=parcel.digest,
            message_crc=parcel.crc,
        )
        self._acked = self._sent = 0
        self._probing = False
        self._patience = FIRST_RETRY_S
        self._probe_at = 0.0
        self._began_at: float | None = None

    @property
    def delivered(self) -> bool:
        return self._acked >= self._total

    def on_ack(self, ack: Frame, now: float) -> None:
        have = ack.index
        if have > self._acked:
            self._patience = FIRST_RETRY_S
            self._probe_at = now + self._patience
        if self._probing:
            # The answer to a probe may be lower than before: the receiver has restarted.
            self._acked = self._sent = have
            self._probing = False
        self._acked = max(self._acked, have)
        self._sent = max(self._sent, self._acked)
        if (began_at := self._began_at) is not None and self._total > 1:
            self.fast = self._acked >= (now - began_at) * FAST_CHUNKS_A_SECOND

    def due(self, now: float) -> list[bytes]:
        """The payloads to publish now. Probes go on after delivery, to notice a restart."""
        if not self._probe_at:
            self._began_at = now
        size, window = (BUNDLE, 2 * BUNDLE) if self.fast else (1, WINDOW)
        if starts := range(self._sent, min(self._acked + window - size + 1, self._total), size):
            self._sent = min(starts[-1] + size, self._total)
            self._probe_at = now + self._patience
            return [self._chunks(start, size) for start in starts]
        if now < self._probe_at:
            return []
        # No more bundles in this message: the broker may have a limit that they are over.
        self._probing, self._began_at = True, None
        self.fast &= self.delivered
        self._patience = min(2 * self._patience, LAST_RETRY_S)
        self._probe_at = now + self._patience
        return [self._probe.pack()]

    def _chunks(self, index: int, count: int) -> bytes:
        chunks = self._data[index * CHUNK_BYTES : (index + count) * CHUNK_BYTES]
        header = {"kind": "chunk", "index": index, "crc": crc32(chunks)}
        return self._probe.model_copy(update=header).pack(chunks)


class Chunks(Protocol):
    """By their place in the message."""

    def __contains__(self, index: object, /) -> bool: ...

    def __getitem__(self, index: int, /) -> memoryview: ...

    def __setitem__(self, index: int, chunk: memoryview, /) -> None: ...


class Receiver:
    """Collects the chunks of one message, in any order and however often they come."""

    def __init__(self, room: Callable[[int], Chunks] = lambda _: {}) -> None:
        """`room` gives an empty place for a message of about so many bytes."""
        self._room = room
        self._digest: str | None = None
        self._chunks: Chunks = {}
        self.have = 0
        self.finished = False

    def accept(self, frame: Frame, chunks: memoryview) -> list[memoryview] | None:
        """Take chunks or a probe. Returns all the chunks of the message, once."""
        if self.finished:
            return None
        if frame.digest != self._digest:
            whole_at_once = frame.kind == "chunk" and frame.total == 1
            self._chunks = self._room(len(chunks) if whole_at_once else frame.total * CHUNK_BYTES)
            self._digest, self.have = frame.digest, 0
        if frame.kind == "chunk":
            starts = range(0, max(1, len(chunks)), CHUNK_BYTES)
            for index, start in zip(range(frame.index, frame.total), starts, strict=False):
                self._chunks[index] = chunks[start : start + CHUNK_BYTES]
        while self.have in self._chunks:
            self.have += 1
        if self.have < frame.total:
            return None
        whole, self._chunks = [self._chunks[index] for index in range(self.have)], {}
        crc = reduce(lambda so_far, chunk: crc32(chunk, so_far), whole, 0)
        self.finished = crc == frame.message_crc
        if not self.finished:
            self._digest, self.have = None, 0
        return whole if self.finished else None

    def ack(self, frame: Frame) -> Frame:
        return Frame(call=frame.call, leg=frame.leg, kind="ack", index=self.have)
