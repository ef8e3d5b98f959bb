"""A fleet's replies to one job, kept on disk so that memory does not grow with the fleet."""

import errno
import os
import weakref
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.protocol.wire.codec import Message
from coordinator.protocol.wire.messages import Update
from coordinator.protocol.wire.transfer import CHUNK_BYTES, Chunks

IN_MEMORY_BYTES = 24 << 20
"""The first replies stay in memory, so a small fleet's never touch the disk."""


class Spool:
    """Its file has no name, so it goes with the last reply in it, or with the process."""

    def __init__(self, folder: Path | None) -> None:
        """Without a folder, every reply stays in memory."""
        self._folder, self._memory_left, self._end = folder, IN_MEMORY_BYTES, 0

    @cached_property
    def file(self) -> int:
        file = TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file.fileno()

    def claim_memory(self, size: int) -> bool:
        if self._folder and size > self._memory_left:
            return False
        self._memory_left -= size
        return True

    def claim_disk(self, size: int) -> int:
        """Where in the file so many bytes may go."""
        self._end += size
        return self._end - size


class Slot:
    """One reply's place, which it keeps if it begins again and still fits."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._start, self._size = spool, 0, 0
        self._lengths: dict[int, int] = {}

    def room(self, size: int) -> Chunks:
        self._lengths = {}
        if self._spool.claim_memory(size):
            return {}
        if size > self._size:
            # Doubling bounds the disk that a reply takes by beginning again ever larger.
            self._size = max(size, 2 * self._size)
            self._start = self._spool.claim_disk(self._size)
        return self

    def set_aside(self, reply: Message) -> Message:
        """An update that came by way of the disk goes back there, over its own chunks."""
        if isinstance(reply, Update) and self._lengths:
            return reply.model_copy(update={"adapter": _StoredTensors(self, reply.adapter)})
        return reply

    def write(self, offset: int, data: memoryview) -> None:
        if offset + data.nbytes > self._size:
            raise OSError(errno.EMSGSIZE, os.strerror(errno.EMSGSIZE))
        if os.pwrite(self._spool.file, data, self._start + offset) < data.nbytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read(self, offset: int, length: int) -> memoryview:
        return memoryview(os.pread(self._spool.file, length, self._start + offset))

    def __contains__(self, index: object) -> bool:
        return index in self._lengths

    def __getitem__(self, index: int) -> memoryview:
        return self.read(index * CHUNK_BYTES, self._lengths[index])

    def __setitem__(self, index: int, chunk: memoryview) -> None:
        self.write(index * CHUNK_BYTES, chunk)
        self._lengths[index] = len(chunk)


class _StoredTensors(Mapping[str, NDArray[Any]]):
    """Each is read when it is asked for. Mapped pages would count as the process's memory."""

    def __init__(self, slot: Slot, tensors: Mapping[str, NDArray[Any]]) -> None:
        self._slot, self._places, offset = slot, {}, 0
        for name, tensor in tensors.items():
            slot.write(offset, tensor.ravel().data)
            self._places[name] = offset, tensor.nbytes, tensor.dtype, tensor.shape
            offset += tensor.nbytes

    def __getitem__(self, name: str) -> NDArray[Any]:
        offset, length, dtype, shape = self._places[name]
        return np.frombuffer(self._slot.read(offset, length), dtype).reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
