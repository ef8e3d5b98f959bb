import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import finish

from coordinator.protocol.messages import Erase
from edge_runtime import training
from edge_runtime.features import FeatureCache
from edge_runtime.unlearning import audit
from edge_runtime.unlearning.contain import influence, thresholds
from edge_runtime.unlearning.erase import erase
from edge_runtime.unlearning.npo import npo_loss, retain_loss
from edge_runtime.unlearning.paths import Routes, resample
from edge_runtime.unlearning.subspace import forget_subspace
from edge_runtime.unlearning.subspace import gradient as subspace_gradient
from edge_runtime.worlds.tabletop import gate_taken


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


def test_paths_are_compared_by_shape_not_pace():
    quick = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0]], np.float32)
    slow = np.array(
        [[0, 0, 0], [0, 0, 0], [0.1, 0, 0], [1, 0, 0], [1, 0.5, 0], [1, 1, 0]], np.float32
    )
    np.testing.assert_allclose(resample(quick), resample(slow), atol=1e-6)
    assert Routes([quick]).match(slow)
    assert not Routes([quick]).match(quick[:, [1, 0, 2]])
    assert not Routes([quick]).match(quick[:1])


def test_a_matched_path_is_one_through_the_demonstrators_gate(lab):
    """The simulator's ground truth, which the method never reads."""
    node = lab.agents["node-1"].node
    shown = [e for e in node.store.entries() if e.origin == "demonstration" and e.task == "blue"]
    routes = Routes([node.store.load(entry).path for entry in shown])
    node.policy.head.load(lab.ledger.files.version(4))
    paths = []
    starts = node.starts(["blue"], 150, "test")
    finish(node.roll_out(starts, lambda rollout: paths.append(rollout.trajectory.path), "test"))
    truth = np.array([gate_taken(path) == 0 for path in paths])
    assert 0.1 < truth.mean() < 0.9
    assert (truth == [routes.match(path) for path in paths]).mean() >= 0.93


def test_erasure_lowers_the_forget_sets_likelihood(lab):
    lab.delete("client", "node-1")
    lab.advance_to("erase")
    node, before = lab.agents["node-1"].node, lab.ledger.files.version(4)
    shown = [node.features.of(entry) for entry in audit.exemplars(audit.forget_set(node, 1))]
    job = Erase(epoch=0, request=1, adapter=before, reference=before, shaped_from=1, floor=0)

    def loss(adapter):
        node.policy.head.load(adapter)
        return np.mean([node.policy.step_loss(features, 0).sum().item() for features in shown])

    assert loss(finish(erase(node, job)).adapter) > loss(before) + 1


def test_a_small_cache_still_erases_from_many_trajectories_and_retains_every_task(lab, monkeypatch):
    lab.delete("client", "node-1")
    lab.advance_to("erase")
    node, before = lab.agents["node-1"].node, lab.ledger.files.version(4)
    deletion = node.testbed.deletion.model_copy(update={"erase_steps": 40, "sr_rollouts": 64})
    node.testbed = node.testbed.model_copy(update={"deletion": deletion})
    monkeypatch.setattr(FeatureCache, "working_steps", 64)
    encoded, encode = [], node.features.encode
    node.features.clear()
    node.features.encode = lambda trajectory: encoded.append(trajectory) or encode(trajectory)
    job = Erase(epoch=0, request=1, adapter=before, reference=before, shaped_from=1, floor=0)
    finish(erase(node, job.model_copy(update={"floor": -1})))
    shown = {entry.id for entry in audit.exemplars(audit.forget_set(node, 1))}
    assert {each.task for each in encoded if each.id not in shown} == {"red", "blue"}
    one_draw = training.working_set(audit.exemplars(audit.forget_set(node, 1)), 32, seed=0)
    assert len(one_draw) < sum(each.id in shown for each in encoded)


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
    assert finish(audit.membership_attack(node, audit.forget_set(node, 1))).auc > 0.9
    assert finish(audit.membership_attack(node, audit.forget_set(node, 1))).auc == 0.5
