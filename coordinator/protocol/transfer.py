"""Bytes across a lossy pipe, in checksummed chunks that resume where the receiver stands.

Nothing here does I/O or reads a clock.
"""

import hashlib
import zlib
from typing import Literal

from pydantic import Field

from coordinator.protocol.codec import Record

CHUNK_BYTES = 256 * 1024
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
WINDOW = 4
"""Chunks in flight. Mosquitto drops what a slow subscriber cannot take."""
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
    crc: int = 0

    def pack(self, chunk: bytes = b"") -> bytes:
        return self.model_dump_json().encode() + b"\n" + chunk


def unpack(payload: bytes) -> tuple[Frame, bytes]:
    """Raises ValueError for a damaged or foreign payload."""
    header, _, chunk = payload.partition(b"\n")
    frame = Frame.model_validate_json(header)
    if len(chunk) > CHUNK_BYTES or zlib.crc32(chunk) != frame.crc:
        raise ValueError("a chunk does not match its checksum")
    return frame, chunk


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Sender:
    """Sends chunks ahead of the acks. After a silence it asks where the receiver stands."""

    def __init__(self, call: str, leg: Literal["call", "reply"], data: bytes) -> None:
        self._data = data
        self._total = max(1, -(-len(data) // CHUNK_BYTES))
        self._probe = Frame(
            call=call, leg=leg, kind="probe", total=self._total, digest=_digest(data)
        )
        self._acked = self._sent = 0
        self._probing = False
        self._patience = FIRST_RETRY_S
        self._probe_at = 0.0

    @property
    def delivered(self) -> bool:
        return self._acked >= self._total

    def on_ack(self, have: int, now: float) -> None:
        if have > self._acked:
            self._patience = FIRST_RETRY_S
            self._probe_at = now + self._patience
        if self._probing:
            # The answer to a probe may be lower than before: the receiver has restarted.
            self._acked = self._sent = have
            self._probing = False
        self._acked = max(self._acked, have)
        self._sent = max(self._sent, self._acked)

    def due(self, now: float) -> list[bytes]:
        """The payloads to publish now. Probes go on after delivery, to notice a restart."""
        indexes = range(self._sent, min(self._acked + WINDOW, self._total))
        if indexes:
            self._sent = indexes.stop
            self._probe_at = now + self._patience
            return [self._chunk(index) for index in indexes]
        if now < self._probe_at:
            return []
        self._probing = True
        self._patience = min(2 * self._patience, LAST_RETRY_S)
        self._probe_at = now + self._patience
        return [self._probe.pack()]

    def _chunk(self, index: int) -> bytes:
        chunk = self._data[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES]
        header = {"kind": "chunk", "index": index, "crc": zlib.crc32(chunk)}
        return self._probe.model_copy(update=header).pack(chunk)


class Receiver:
    """Collects the chunks of one message, in any order and however often they come."""

    def __init__(self) -> None:
        self._digest = ""
        self._chunks: dict[int, bytes] = {}
        self.have = 0
        self.finished = False

    def accept(self, frame: Frame, chunk: bytes) -> bytes | None:
        """Take a chunk or a probe. Returns the whole message, once."""
        if self.finished:
            return None
        if frame.digest != self._digest:
            self._digest, self._chunks, self.have = frame.digest, {}, 0
        if frame.kind == "chunk" and frame.index < frame.total:
            self._chunks[frame.index] = chunk
        while self.have in self._chunks:
            self.have += 1
        if self.have < frame.total:
            return None
        data = b"".join(self._chunks[index] for index in range(self.have))
        self._chunks = {}
        self.finished = _digest(data) == self._digest
        if not self.finished:
            self.have = 0
        return data if self.finished else None
