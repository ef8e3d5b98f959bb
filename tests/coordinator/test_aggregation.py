import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coordinator.method.aggregation import check, flatten, merge, update_size
from coordinator.protocol.errors import MuteError


def adapter(rng, *front):
    shapes = {"b": (6, 2), "a": (2, 5)}
    return {
        name: rng.normal(size=front + shape).astype(np.float32) for name, shape in shapes.items()
    }


def vector(*values):
    return {"w": np.array(values, np.float32)}


def test_updates_are_averaged_by_share():
    merged = merge(vector(1, 1), {"a": vector(5, 1), "b": vector(1, 5)}, {"a": 0.75, "b": 0.25})
    assert merged["w"].tolist() == [4, 2]


def test_a_long_tensor_is_merged_and_measured_to_its_end():
    first, base, one, other = np.random.default_rng(0).normal(size=(4, 3, 30_001)).astype("f4")
    merged = merge({"w": base}, {"a": {"w": one}, "b": {"w": other}}, {"a": 0.25, "b": 0.75})
    assert np.allclose(merged["w"], one / 4 + 3 * other / 4, atol=1e-6)
    beta = np.linalg.norm(merged["w"] - base) / np.linalg.norm(merged["w"] - 9 * first)
    assert update_size({"w": 9 * first}, {"w": base}, merged) == pytest.approx(beta, 1e-4)


def test_projection_takes_the_subspace_and_nothing_else():
    subspace = {"w": np.array([[2, 0, 0], [4, 0, 0]], np.float16)}
    merged = merge(vector(1, 1, 1), {"a": vector(4, 5, 6)}, {"a": 1}, [subspace])
    assert merged["w"].tolist() == [1, 5, 6]


@given(st.integers(0, 10**6), st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_the_projected_update_is_orthogonal_to_every_subspace(seed, ranks):
    rng = np.random.default_rng(seed)
    base, subspaces = adapter(rng), [adapter(rng, rank) for rank in ranks]
    updates, shares = {"a": adapter(rng), "b": adapter(rng)}, {"a": 0.3, "b": 0.7}
    directions = np.stack(
        [
            flatten({name: tensor[row] for name, tensor in subspace.items()})
            for subspace, rank in zip(subspaces, ranks, strict=True)
            for row in range(rank)
        ]
    )
    projected = flatten(merge(base, updates, shares, subspaces)) - flatten(base)
    plain = flatten(merge(base, updates, shares)) - flatten(base)
    assert np.abs(directions @ projected).max() < 1e-5 < np.abs(directions @ plain).max()
    assert np.linalg.norm(projected) > 0.1


@pytest.mark.parametrize(
    ("base", "merged", "beta"),
    [(0, 0, 0), (0, 3, 1), (3, 4, 0.25), (3, 3, 0), (5, 1, 1), (2, 0, 1)],
)
def test_update_size(base, merged, beta):
    assert update_size(vector(0), vector(base), vector(merged)) == beta


@pytest.mark.parametrize(
    ("tensors", "why"),
    [
        ({}, "shapes"),
        (vector(1), "shapes"),
        (vector(1, 2) | {"extra": np.zeros(1)}, "shapes"),
        ({"w": np.array([1, 1e300])}, "32-bit"),
        (vector(1, np.nan), "not finite"),
        (vector(1, np.inf), "not finite"),
    ],
)
def test_a_spoilt_update_is_refused(tensors, why):
    with pytest.raises(MuteError, match=why):
        check(tensors, like=vector(0, 0))
