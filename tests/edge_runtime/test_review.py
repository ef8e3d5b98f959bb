"""Release on evidence."""

import pytest

from coordinator.protocol.config import Deletion
from coordinator.protocol.messages import Order, Selection
from edge_runtime.demonstrations import scripted
from edge_runtime.store import Store
from edge_runtime.unlearning.orders import follow
from edge_runtime.unlearning.review import review, weights
from edge_runtime.worlds.tabletop import Tabletop


def walks(demonstrator, count, seed):
    return list(scripted(Tabletop(), "green", count, demonstrator, seed))


def paths(counts, seed):
    return [each.path for who, n in enumerate(counts) for each in walks(who, n, seed)]


def test_a_route_comes_back_by_how_usual_it_still_is():
    found = weights(paths([10, 5, 5], seed=1), paths([2, 15, 3], seed=2))
    assert found == pytest.approx([0] * 10 + [1] * 5 + [0.6] * 5)


def test_without_evidence_nothing_comes_back():
    assert weights(paths([3], seed=1), []) == [0] * 3


def order(request, versions, **fields):
    selection = Selection(granularity="client", targets=(f"other-{request}",))
    gamma = (0, *[1] * (versions - 1))
    return Order(request=request, selection=selection, gamma=gamma, **{"erased": True} | fields)


@pytest.mark.parametrize(
    ("later", "released"),
    [
        ([], 4),
        ([order(2, 5)], 4),
        ([order(2, 6)], 0),
        ([order(2, 5, erased=False)], 0),
        ([order(2, 5, strict=True)], 0),
    ],
    ids=["alone", "evidence after both", "evidence between them", "not yet erased", "strict"],
)
def test_a_review_releases_the_clean_and_undoes_no_other_request(tmp_path, later, released):
    store = Store(tmp_path)
    clean = walks(1, 4, seed=1)
    for version, each in (1, walks(0, 4, seed=1) + clean), (5, walks(1, 4, seed=2)):
        for trajectory in each:
            store.add(trajectory, "", version, holdout=0)
    follow(store, "node", [order(1, 3), *later], Deletion())
    review(store, 1, eta=0.6)
    back = {entry.id for entry in store.entries() if entry.trainable and entry.version == 1}
    assert back == {each.id for each in clean[:released]}
    assert sum(row["state"] == "released" for row in store.influence_log()) == released
