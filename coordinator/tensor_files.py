"""The ledger's files: adapter versions, and what an open request needs beside them."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.numpy

from coordinator.protocol.codec import Adapter
from coordinator.protocol.errors import MuteError
from coordinator.protocol.storage import remove_all_but, write_durably
from coordinator.requests import Request


class TensorFiles:
    """A file is written before the row that refers to it, so a crash leaves at most an orphan."""

    def __init__(self, folder: Path) -> None:
        self._adapters, self._requests = folder / "adapters", folder / "requests"

    def save_version(self, version: int, adapter: Adapter) -> None:
        _write(self._version(version), adapter)

    def version(self, version: int) -> Adapter:
        return _read(self._version(version))

    def newest_before(self, version: int) -> int:
        """The newest earlier version that has not been purged."""
        return next(each for each in reversed(range(version)) if self._version(each).exists())

    def adapter_bytes(self) -> int | None:
        first = self._version(0)
        return first.stat().st_size if first.exists() else None

    def save_reference(self, request: int, adapter: Adapter) -> None:
        _write(self._reference(request), adapter)

    def reference(self, request: int) -> Adapter:
        """The request's scratch adapter."""
        return _read(self._reference(request))

    def save_subspace(self, request: int, node: str, subspace: Adapter) -> None:
        _write(self._subspace(request, node), subspace)

    def subspaces(self, requests: Sequence[Request]) -> list[Adapter]:
        """Those of the requests that are not yet being purged."""
        return [_read(file) for file in self._live_subspaces(requests)]

    def purge(self, requests: Sequence[Request], newest: int) -> None:
        """Remove what the requests that are being purged have shaped, unless it is still in use."""
        live = [request for request in requests if not request.purging]
        shaped = {
            version
            for request in requests
            if request.shaped_from and request.purge_below
            for version in range(request.shaped_from, request.purge_below)
        }
        in_use = {newest, *(each for request in live for each in request.versions_in_use)}
        kept = [each for each in range(newest + 1) if each in in_use or each not in shaped]
        remove_all_but(self._adapters, map(self._version, kept))
        references = [
            self._reference(request.id)
            for request in live
            if request.stage in ("baseline", "erase") and request.reference_as_of == len(requests)
        ]
        remove_all_but(self._requests, references + self._live_subspaces(requests))

    def _live_subspaces(self, requests: Sequence[Request]) -> list[Path]:
        live = (request for request in requests if not request.purging)
        return [self._subspace(each.id, node) for each in live for node in each.erasure_steps]

    def _version(self, version: int) -> Path:
        return self._adapters / f"{version:06}.safetensors"

    def _reference(self, request: int) -> Path:
        return self._requests / f"{request}-reference.safetensors"

    def _subspace(self, request: int, node: str) -> Path:
        return self._requests / f"{request}-subspace-{node}.safetensors"


def _write(file: Path, tensors: Adapter) -> None:
    write_durably(file, safetensors.numpy.save(tensors))


def _read(file: Path) -> Adapter:
    try:
        return safetensors.numpy.load(file.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise MuteError(f"{file} is missing or damaged. Restore it from a backup.") from error
