import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, Lab, finish

from coordinator.method.statistics import leakage
from coordinator.protocol.wire.messages import Erase
from edge_runtime.backbone.features import FeatureCache
from edge_runtime.data.store import Entry
from edge_runtime.learning import training
from edge_runtime.unlearning import frames, membership
from edge_runtime.unlearning.contain import influence, thresholds
from edge_runtime.unlearning.erase import erase
from edge_runtime.unlearning.forget_set import ForgetSet, Piece, exemplars, forget_set
from edge_runtime.unlearning.npo import npo_loss, retain_loss
from edge_runtime.unlearning.sparing import MAX_DISTANCE, energy_distance
from edge_runtime.unlearning.subspace import forget_subspace
from edge_runtime.unlearning.subspace import gradient as subspace_gradient
from edge_runtime.unlearning.witness import score


def test_a_trajectorys_influence():
    gamma = [0, 1, 0.5]
    assert [influence(under, gamma, 0.6) for under in (None, 0, 1, 2, 3)] == [0, 0, 0.6, 0.3, 0]


def test_containment_by_hand():
    # The mean is 0.078, so 0.039 may stay. With the 0.2 it is 0.16 / 8.8; with the 0.58, 0.044.
    limits = thresholds([0] * 8 + [0.2, 0.58], leakage_target=0.5)
    assert [limits.weight(score) for score in (0, 0.03, 0.2, 0.58)] == [1, 1, 0.8, 0]


@given(st.lists(st.sampled_from([0, 1e-4, 0.01, 0.2, 0.3, 0.6, 1]), min_size=1), st.floats(0, 1))
def test_containment_meets_its_target_from_the_top(scores, target):
    limits = thresholds(scores, target)
    weights = [limits.weight(score) for score in scores]
    assert np.dot(weights, scores) <= target * np.mean(scores) * sum(weights) + 1e-12
    assert [limits.weight(score) for score in sorted(scores)] == sorted(weights, reverse=True)
    assert limits.weight(0) == 1


def test_a_small_forget_set_is_contained_as_firmly_as_a_large_one():
    for scale in (1, 0.001):
        assert thresholds([0] * 30 + [0.3 * scale] * 200, 0.02).weight(0.3 * scale) == 0


def test_the_losses_follow_their_equations():
    losses, reference = torch.tensor([10.0, 30.0]), torch.tensor([12.0, 10.0])
    by_hand = -2 / 0.1 * np.mean([math.log(1 / (1 + math.exp(0.1 * gain))) for gain in (2, -20)])
    assert npo_loss(losses, reference, 0.1).item() == pytest.approx(by_hand)
    assert retain_loss(losses, reference).item() == 10


def test_a_score_is_the_best_stretch_so_length_and_odd_moments_hide_no_habit():
    habit, ordinary = np.full(4, 2.0), np.zeros(500)
    assert score(habit, 4) == score(np.concatenate([ordinary, habit, ordinary - 9]), 4) == 2
    assert score(habit[:2], 4) == 2


def erasure(lab):
    """The holder, its job, and the forget set's demonstrations."""
    lab.delete("client", "node-1")
    lab.advance_to("erase")
    node, panel = lab.agents["node-1"].node, lab.ledger.panel(lab.ledger.requests())
    job = Erase(epoch=0, request=1, adapter=lab.ledger.files.version(4), panel=panel, shaped_from=1)
    return node, job, exemplars(forget_set(node, 1))


@pytest.mark.slow
def test_erasure_lowers_the_forget_sets_likelihood(lab):
    node, job, shown = erasure(lab)

    def loss(adapter):
        node.policy.head.load(adapter)
        return np.mean([node.policy.step_loss(node.features.of(e), 0).sum().item() for e in shown])

    assert loss(finish(erase(node, job)).adapter) > loss(job.adapter) + 1


@pytest.mark.slow
def test_a_small_cache_still_erases_from_many_trajectories(lab, monkeypatch):
    node, job, shown = erasure(lab)
    deletion = node.testbed.deletion.model_copy(update={"erase_steps": 40})
    node.testbed = node.testbed.model_copy(update={"deletion": deletion})
    monkeypatch.setattr(FeatureCache, "working_steps", 64)
    monkeypatch.setattr("edge_runtime.unlearning.erase.GONE", -9)
    drawn, encode = set(), node.encode
    node.encode = lambda entries: drawn.update(entries) or encode(entries)
    assert finish(erase(node, job)).steps == 40
    assert len(training.working_set(shown, 32, seed=0)) < len(drawn & set(shown))


def test_the_audit_judges_what_the_engine_does_and_not_what_torch_would(lab):
    node = lab.agents["node-1"].node
    engines, piece = node.policy.engines, Piece(node.store.entries()[0], slice(None))

    def stuck(*inputs):
        chosen, *rest = engines["head"](*inputs)
        return torch.full_like(chosen, 3), *rest

    assert frames.relabelled(node, piece, seed=0)["targets"].unique().tolist() != [3]
    node.policy.engines = {**engines, "head": stuck}
    assert frames.relabelled(node, piece, seed=0)["targets"].unique().tolist() == [3]


def test_the_subspace_of_one_trajectory_is_its_gradient(lab):
    node = lab.agents["node-1"].node
    node.policy.head.load(lab.ledger.files.version(4))
    features = node.features.of(node.store.entries()[0])
    subspace = forget_subspace(node.policy, [subspace_gradient(node.policy, 0, features)], rank=4)
    node.policy.step_loss(features, 0).sum().backward()
    named = node.policy.head.parameters
    gradient = np.concatenate([parameter.grad.flatten() for parameter in named.values()])
    [direction] = np.concatenate([subspace[n].reshape(len(subspace[n]), -1) for n in named], axis=1)
    assert abs(direction @ gradient) == pytest.approx(np.linalg.norm(gradient), rel=1e-3)


def test_the_membership_attack_catches_a_head_that_has_memorised_its_data(lab):
    node = lab.agents["node-1"].node
    finish(training.train(node, node.training_set(), steps=200, seed=0))
    memorised = node.policy.head.adapter()
    lab.delete("client", "node-1")
    lab.advance_to("baseline")
    node.policy.head.load(memorised)
    assert finish(membership.attack(node, forget_set(node, 1))).auc > 0.9
    node.policy.head.load(node.policy.head.blank(seed=0))
    blank = leakage([finish(membership.attack(node, forget_set(node, 1)))])
    assert blank.low < 0.5 < blank.high


def test_a_round_records_the_decisions_that_it_drew_and_the_attack_leaves_out_the_rest(tmp_path):
    lab = Lab.create(tmp_path, training=SMALL["training"] | {"steps": 1, "batch": 3})
    lab.run(1)
    node = lab.agents["node-1"].node
    members = [entry for entry in node.store.entries() if entry.member]
    drawn = [entry for entry in members if entry.drawn != "0"]
    assert 1 <= sum(len(entry.drawn_among(entry.steps)) for entry in drawn) <= 3 < len(members)
    others = [entry for entry in node.store.entries() if entry.held_out]
    assert finish(membership.attack(node, ForgetSet(members, others))).members == len(drawn)
    lab.run(1)
    later = {entry.id: int(entry.drawn, 16) for entry in node.store.entries() if entry.member}
    assert all(int(entry.drawn, 16) & ~later[entry.id] == 0 for entry in drawn)


def test_quick_rollouts_gain_on_slow_ones_of_their_task_and_on_nothing_else():
    def entry(id, task, steps, origin="collected"):
        return Entry(id, task, 0, steps, origin, "", 1, held_out=False)

    entries = [entry("quick", "red", 10), entry("slow", "red", 20), entry("only", "blue", 90)]
    entries.append(entry("shown", "red", 5, "demonstration"))
    assert training.advantages(entries, 1) == {"quick": 1.5, "slow": 0.5, "only": 1}
    assert set(training.advantages(entries, 0).values()) == {1}


@pytest.mark.parametrize(
    ("shift", "spread", "apart"), [(0, 1, False), (0.2, 1, True), (0, 8, True)]
)
def test_the_energy_distance_sees_a_shift_and_a_tremor(shift, spread, apart):
    plain, other = np.random.default_rng(0).normal(0, 0.07, (2, 4, 2000))
    distance = energy_distance(plain, shift + spread * other).mean()
    assert distance > MAX_DISTANCE if apart else abs(distance) < 0.005
