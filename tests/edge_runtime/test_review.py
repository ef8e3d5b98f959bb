"""Release on evidence. The scores are dictated: the verdicts' tests have real witnesses."""

from types import SimpleNamespace

import pytest
from support import finish

from coordinator.protocol.config.testbed import Deletion
from coordinator.protocol.wire.messages import Order, Review, Selection
from edge_runtime.data.store import Store
from edge_runtime.importing.demonstrations import scripted
from edge_runtime.power.pacing import Pace
from edge_runtime.unlearning import review
from edge_runtime.unlearning.orders import follow
from edge_runtime.worlds.tabletop import Tabletop

SCORES = {"clean": 0.1, "partial": 0.3, "carrier": 0.9}


def order(request, versions, **fields):
    selection = Selection(granularity="client", targets=(f"other-{request}",))
    gamma = (0, *[1] * (versions - 1))
    return Order(request=request, selection=selection, gamma=gamma, **{"erased": True} | fields)


def released(folder, monkeypatch, held, later=(), panel=(1, 2), fitted_to=None):
    """Which of `held`, each a task and a key of SCORES, a review by request 1 gives back."""
    store = Store(folder)
    for seed, (task, kind) in enumerate(held):
        store.add(*scripted(Tabletop(), task, 1, 0, seed), kind, 1, holdout=0)
    follow(store, "node", [order(1, 3), *later], Deletion())
    witness = SimpleNamespace(scaled=SCORES.get)
    monkeypatch.setattr(review, "open_panel", lambda *_: {id: {"holder": witness} for id in panel})
    node = SimpleNamespace(
        store=store,
        policy=None,
        pace=Pace(None),
        features=SimpleNamespace(of=lambda entry: entry.source),
        retained_tasks=lambda: ["red", "green"],
    )
    tasks = {1: fitted_to} if fitted_to else {}
    finish(review.review(node, Review(epoch=0, request=1, panel={}, tasks=tasks)))
    back = [(entry.task, entry.source) for entry in store.entries() if entry.trainable]
    assert sum(row["state"] == "released" for row in store.influence_log()) == len(back)
    return sorted(back)


@pytest.mark.parametrize(
    ("others", "count"),
    [
        ({}, 1),
        ({"later": [order(2, 5)]}, 1),
        ({"later": [order(2, 5)], "panel": [1]}, 0),
        ({"later": [order(2, 5, erased=False)]}, 0),
        ({"later": [order(2, 5, strict=True)]}, 0),
    ],
    ids=["alone", "both clear it", "no witness for the other", "not yet erased", "strict"],
)
def test_only_the_clean_come_back_and_no_other_request_is_undone(
    tmp_path, monkeypatch, others, count
):
    held = [("red", kind) for kind in SCORES]
    assert released(tmp_path, monkeypatch, held, **others) == [("red", "clean")] * count


@pytest.mark.parametrize(("other", "tasks"), [("partial", ["red"]), ("carrier", ["green", "red"])])
def test_a_witness_clears_another_task_only_once_it_has_found_a_carrier_there(
    tmp_path, monkeypatch, other, tasks
):
    held = [("red", "clean"), ("green", "clean"), ("green", other)]
    back = released(tmp_path, monkeypatch, held, fitted_to=("red",))
    assert back == [(task, "clean") for task in tasks]
