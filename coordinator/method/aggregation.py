"""Arithmetic on adapters: checking, projecting and merging updates. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.codec import Adapter

Vector = NDArray[np.float64]
_Tensors = Mapping[str, NDArray[Any]]
MAX_VALUE = 1e4
"""Far above any trained weight. A larger one would overflow in every node's next round."""
_BLOCK = 1 << 15
"""Values at a time. Their doubles stay in the CPU's cache, where a whole adapter's would not."""


def flatten(adapter: _Tensors) -> Vector:
    return np.concatenate([adapter[name].ravel() for name in sorted(adapter)], dtype=np.float64)


def unflatten(vector: Vector, like: Adapter) -> Adapter:
    names = sorted(like)
    parts = np.split(vector.astype(np.float32), np.cumsum([like[name].size for name in names]))
    return {name: part.reshape(like[name].shape) for name, part in zip(names, parts, strict=False)}


def check(tensors: Adapter, like: Adapter, stacked: bool = False) -> None:
    """Refuse what would spoil the shared adapter. `stacked` adds one axis in front."""
    front = next(iter(tensors.values())).shape[:1] if stacked and tensors else ()
    if not tensors or front == (0,):
        raise MuteError("Its tensors are empty, and so do not have the shapes of an adapter.")
    if {n: t.shape for n, t in tensors.items()} != {n: front + t.shape for n, t in like.items()}:
        raise MuteError("Its tensors do not have the shapes of the shared adapter.")
    if any(tensor.dtype not in (np.float16, np.float32) for tensor in tensors.values()):
        raise MuteError("Its tensors are not of 16-bit or 32-bit floats.")
    extremes = (each for t in tensors.values() for each in (t.min(initial=0), t.max(initial=0)))
    if not all(abs(each) <= MAX_VALUE for each in extremes):
        raise MuteError(f"Its tensors hold values that are not finite, or beyond ±{MAX_VALUE:g}.")


def orthonormal_basis(subspaces: Sequence[Adapter]) -> Vector:
    """One row for each independent direction of the subspaces, which overlap and are rounded."""
    rows = [
        flatten({name: tensor[index] for name, tensor in subspace.items()})
        for subspace in subspaces
        for index in range(len(next(iter(subspace.values()))))
    ]
    _, strengths, directions = np.linalg.svd(np.stack(rows), full_matrices=False)
    basis: Vector = directions[strengths > 1e-6 * strengths[0]]
    return basis


def merge(
    base: Adapter,
    updates: Mapping[str, _Tensors],
    shares: Mapping[str, float],
    subspaces: Sequence[Adapter] = (),
) -> Adapter:
    """θ + Σ w_k (θ_k − θ), with each update's component in the subspaces removed.

    The update is projected, not the gradients: Adam's steps are not parallel to those.
    """
    merged = {name: base[name].astype(np.float64, order="C") for name in sorted(base)}
    # One node at a time: a large fleet's updates are on disk.
    for node in sorted(updates):
        for total, start, end in _blocks(merged, base, updates[node]):
            change = np.subtract(end, start, dtype=np.float64)
            change *= shares[node]
            total += change
    if not subspaces:
        return {name: tensor.astype(np.float32) for name, tensor in merged.items()}
    vector = flatten(merged)
    basis = orthonormal_basis(subspaces)
    return unflatten(vector - basis.T @ (basis @ (vector - flatten(base))), base)


def _blocks(*adapters: _Tensors) -> Iterator[list[NDArray[Any]]]:
    """Views of the same stretch of each adapter."""
    for name in sorted(adapters[0]):
        whole = [adapter[name].ravel() for adapter in adapters]
        for start in range(0, whole[0].size, _BLOCK):
            yield [each[start : start + _BLOCK] for each in whole]


def update_size(first: Adapter, base: Adapter, merged: Adapter) -> float:
    """β: this step's length as a share of the whole way from version 0, at most 1."""
    step, whole = _distance(base, merged), _distance(first, merged)
    return step / max(step, whole) if step else 0.0


def _distance(start: Adapter, end: Adapter) -> float:
    """Not by `norm`: BLAS's threads would spin for the rest of the round."""
    gaps = (np.subtract(a, b, dtype=np.float64) for a, b in _blocks(start, end))
    return float(np.sqrt(sum(np.einsum("i,i", gap, gap) for gap in gaps)))
