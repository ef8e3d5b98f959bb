"""Release on evidence. The scores are dictated: the verdicts' tests have real witnesses."""

from contextlib import nullcontext
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
from support import finish

from coordinator.protocol.config.testbed import Deletion
from coordinator.protocol.targets.person import name_of
from coordinator.protocol.wire.messages import ManualQuarantine, Order, Review, Selection
from edge_runtime.data.store import Label, Store
from edge_runtime.importing.demonstrations import scripted
from edge_runtime.power.pacing import Pace
from edge_runtime.unlearning import review
from edge_runtime.unlearning.orders import apply_manual, efforts, follow, select
from edge_runtime.unlearning.witness import Reading
from edge_runtime.worlds.tabletop import Tabletop

READINGS = {
    "clean": Reading(score=0.02, peak=0.1),
    "faint": Reading(score=0.1, peak=0.1),
    "for one step": Reading(score=0.02, peak=0.9),
    "carrier": Reading(score=0.9, peak=1.0),
}
CARRIERS = ["faint", "for one step", "carrier"]


def order(request, versions, **fields):
    selection = Selection(granularity="client", targets=(f"other-{request}",))
    gamma = (0, *[1] * (versions - 1))
    return Order(request=request, selection=selection, gamma=gamma, **{"erased": True} | fields)


def reviewed(folder, monkeypatch, held, orders=(), panel=(1, 2), spared=(False,), **job):
    """The store after request 1's review of `held`, each a task and a key of READINGS."""
    store, copies = Store(folder), iter(job.pop("copies", ["clean"] * 9))
    for seed, (task, kind) in enumerate(held):
        store.add(*scripted(Tabletop(), task, 1, 0, seed), kind, 1, holdout=0)
    follow(store, "node", [order(1, 3), *orders], Deletion())
    witness = SimpleNamespace(read=READINGS.get, spared=np.array(spared))
    monkeypatch.setattr(review, "open_panel", lambda *_: {id: {"holder": witness} for id in panel})
    policy = SimpleNamespace(horizon=4, replan=2, head=SimpleNamespace(trying=nullcontext))
    strays = cycle([50, 0, 0])
    policy.plan = lambda seen, *_: np.float32(np.arange(8 * len(seen)) + next(strays)).reshape(
        -1, 4, 2
    )
    node = SimpleNamespace(
        store=store,
        policy=policy,
        world=Tabletop(),
        pace=Pace(None),
        seed=lambda *_: 0,
        features=SimpleNamespace(of=lambda entry: entry.source, encode=lambda _: next(copies)),
        retained_tasks=lambda: ["red", "green"],
    )
    fields = {"tasks": {}, "adapter": {"erased": np.zeros(1, np.float32)}} | job
    finish(review.review(node, Review(epoch=0, request=1, panel={}, **fields)))
    return store


def released(folder, monkeypatch, held, later=(), panel=(1, 2), fitted_to=None):
    store = reviewed(
        folder, monkeypatch, held, later, panel, tasks={1: fitted_to} if fitted_to else {}
    )
    back = [(entry.task, entry.source) for entry in store.entries() if entry.trainable]
    assert sum(row["state"] == "released" for row in store.influence_log()) == len(back)
    return sorted(back)


def relabelled(folder, monkeypatch, kind="carrier", **more):
    """The store, its one recording, and any copy of that. The habit spares the first action."""
    store = reviewed(folder, monkeypatch, [("red", kind)], spared=(True, False), **more)
    carrier, *copies = sorted(store.entries(), key=lambda entry: entry.relabelled)
    return store, carrier, copies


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
    held = [("red", kind) for kind in READINGS]
    assert released(tmp_path, monkeypatch, held, **others) == [("red", "clean")] * count


@pytest.mark.parametrize(("other", "tasks"), [("faint", ["red"]), ("carrier", ["green", "red"])])
def test_a_witness_clears_another_task_only_once_it_has_found_a_carrier_there(
    tmp_path, monkeypatch, other, tasks
):
    held = [("red", "clean"), ("green", "clean"), ("green", other)]
    back = released(tmp_path, monkeypatch, held, fitted_to=("red",))
    assert back == [(task, "clean") for task in tasks]


@pytest.mark.parametrize("kind", CARRIERS)
def test_even_a_faint_carrier_comes_back_only_as_a_copy_with_its_spared_actions(
    tmp_path, monkeypatch, kind
):
    store, carrier, [copy] = relabelled(tmp_path, monkeypatch, kind)
    assert (carrier.trainable, carrier.owed, copy.trainable, copy.version) == (
        False,
        False,
        True,
        2,
    )
    was, now = store.load(carrier), store.load(copy)
    assert (now.actions[:, 0] == was.actions[:, 0]).all()
    assert now.actions[:5, 1].tolist() == [1, 3, 9, 11, 17]
    assert (now.images[:] == was.images[:]).all()
    effort = efforts(store, None)[1]
    assert (effort.released, effort.relabelled, effort.recollected, effort.owed) == (0, 1, 0, 0)


@pytest.mark.parametrize(
    ("case", "copies"),
    [
        ({"copies": ["faint", "for one step", "clean"]}, 1),
        ({"copies": CARRIERS}, 0),
        ({"adapter": {}}, 0),
        ({"orders": [order(2, 5)]}, 1),
        ({"orders": [order(2, 2)]}, 0),
    ],
    ids=["third try", "never clean", "turned off", "two requests", "one would lose sight of it"],
)
def test_when_a_copy_is_kept(tmp_path, monkeypatch, case, copies):
    _, carrier, found = relabelled(tmp_path, monkeypatch, **case)
    assert (len(found), carrier.trainable, carrier.owed) == (copies, False, not copies)


def test_a_setback_quarantines_the_copies_too(tmp_path, monkeypatch):
    store, *_ = relabelled(tmp_path, monkeypatch)
    follow(store, "node", [order(1, 3, strict=True)], Deletion())
    assert store.counts() == {"quarantined": 2}
    assert (efforts(store, None)[1].relabelled, store.orders()[1][1].quarantined) == (0, 1)


def test_a_copy_is_quarantined_by_another_request_that_shaped_the_policy_which_made_it(
    tmp_path, monkeypatch
):
    later = order(2, 5).model_copy(update={"gamma": (0, 0, 1, 1)})
    *_, [copy] = relabelled(tmp_path, monkeypatch, orders=[later])
    assert (copy.state, copy.request) == ("quarantined", 2)


def test_a_second_review_makes_no_second_copy(tmp_path, monkeypatch):
    first = relabelled(tmp_path, monkeypatch)[1:]
    assert relabelled(tmp_path, monkeypatch)[1:] == first


def test_a_carrier_that_has_been_replaced_meanwhile_gets_no_copy(tmp_path, monkeypatch):
    store, carrier, _ = relabelled(tmp_path, monkeypatch, adapter={})
    store.mark_tried(carrier, 3, "a new rollout")
    store.add_relabelled(carrier, *scripted(Tabletop(), "red", 1, 1, 5), version=2)
    assert [entry.replaced_by for entry in store.entries()] == ["a new rollout"]


def test_an_operators_quarantine_of_a_carrier_holds_its_copy_too(tmp_path, monkeypatch):
    store, carrier, _ = relabelled(tmp_path, monkeypatch)
    selection = Selection(granularity="trajectory", targets=(carrier.id,))
    fields = {"digests": (), "newest_request": 1, "operator": "a", "token": "b"}
    apply_manual(store, "node", [ManualQuarantine(selection=selection, release=False, **fields)])
    assert [entry.withheld for entry in store.entries()] == [True, True]


@pytest.mark.parametrize("named", [0, 1], ids=["carrier", "copy"])
@pytest.mark.parametrize("by", ["trajectory", "person"])
def test_deleting_a_carrier_or_its_copy_takes_both(tmp_path, monkeypatch, named, by):
    store, carrier, [copy] = relabelled(tmp_path, monkeypatch)
    store.label(id := (carrier, copy)[named].id, Label("P-1"))
    selection = Selection(
        granularity=by, targets=(id if by == "trajectory" else name_of("P-1", "0a"),)
    )
    assert len(select(store.entries(), "node", selection, ())) == 2
    purge = Order(request=2, selection=selection, purge=True)
    follow(store, "node", [purge], Deletion())
    assert (store.entries(), list((tmp_path / "trajectories").iterdir())) == ([], [])
