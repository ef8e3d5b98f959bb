import itertools

import numpy as np
import pytest
import torch

from edge_runtime.demonstrations import scripted
from edge_runtime.worlds.tabletop import Tabletop
from models.backbones import WEIGHTS, load_policy
from models.minivla import tokens
from models.minivla.network import MiniVla
from models.minivla.parts import to_pixels

FOLDER = WEIGHTS / "minivla-nano"
LONG = "pick up the alphabet soup and place it in the basket"


@pytest.fixture(scope="module")
def shown():
    return next(scripted(Tabletop(), "red", 1, demonstrator=0, seed=0))


def policy_for(action_dim, seed=None):
    policy = load_policy("minivla-nano", 8, action_dim, ["go to red", LONG])
    if seed is not None:
        rng = np.random.default_rng(seed)
        shapes = {name: value.shape for name, value in policy.head.adapter().items()}
        policy.head.load({n: rng.normal(0, 0.1, s).astype(np.float32) for n, s in shapes.items()})
    return policy


def test_the_shipped_weights_are_under_5_mb():
    assert sum(file.stat().st_size for file in FOLDER.rglob("*") if file.is_file()) < 5e6


@pytest.mark.parametrize(("instruction", "action_dim"), [("go to red", 2), (LONG, 7)])
@torch.no_grad()
def test_onnx_runtime_and_the_head_agree_with_transformers_own_forward(
    shown, instruction, action_dim
):
    actions = np.random.default_rng(0).uniform(-1, 1, (len(shown.images), action_dim))
    policy, network = policy_for(action_dim), MiniVla.load(FOLDER)
    ours = policy.step_loss(policy.encode(shown.images, instruction, actions))

    codec = tokens.ActionTokens(network.config.vocab_size, network.config.action_bins)
    targets = codec.encode(actions)
    prompt = [tokens.BEGIN, *tokens.word_ids(instruction, codec.first_id), tokens.ACT]
    text = network.llm.model.embed_tokens(
        torch.tensor([prompt + row[:-1] for row in targets.tolist()])
    )
    patches = network.see(torch.from_numpy(to_pixels(shown.images, 32)))
    logits = network.llm(inputs_embeds=torch.cat([text[:, :1], patches, text[:, 1:]], 1)).logits
    theirs = torch.nn.functional.cross_entropy(
        logits[:, -action_dim:, codec.first_id :].transpose(1, 2),
        torch.from_numpy(targets - codec.first_id),
        reduction="none",
    )
    torch.testing.assert_close(ours, theirs.sum(1), atol=2e-3, rtol=1e-4)


@torch.no_grad()
def test_serving_draws_actions_as_often_as_training_scores_them(shown):
    policy, images = policy_for(2, seed=0), shown.images[:1].repeat(1024, axis=0)
    drawn = policy.act(images, ["go to red"] * len(images), torch.Generator().manual_seed(0))
    values = np.linspace(-1, 1, 32) + 1 / 31
    every = np.array(list(itertools.product(values, values)), np.float32)
    odds = (-policy.step_loss(policy.encode(images, "go to red", every))).exp().numpy()
    assert odds.sum() == pytest.approx(1, abs=1e-3)
    for moment in (lambda a: a, lambda a: a**2, lambda a: a[:, :1] * a[:, 1:]):
        np.testing.assert_allclose(moment(drawn).mean(0), odds @ moment(every), atol=0.05)


def test_an_adapter_changes_the_loss_but_not_the_features(shown):
    bare, adapted = policy_for(2), policy_for(2, seed=0)
    features = bare.encode(shown.images, "go to red", shown.actions)
    torch.testing.assert_close(adapted.encode(shown.images, "go to red", shown.actions), features)
    assert not torch.allclose(adapted.step_loss(features), bare.step_loss(features), atol=0.1)
    adapted.head.load(adapted.head.blank(seed=3))
    torch.testing.assert_close(adapted.step_loss(features), bare.step_loss(features))
    assert all(".lora_" in name for name in adapted.head.parameters)


def test_the_policy_reads_both_the_pixels_and_the_instruction(shown):
    policy, late = policy_for(2), slice(-3, None)

    def loss(images, instruction):
        return policy.step_loss(policy.encode(images, instruction, shown.actions[late])).mean()

    right = loss(shown.images[late], "Go to RED.")
    assert loss(shown.images[late], "go to pink") > right + 1
    assert loss(Tabletop().start("red", 0).observe().image[None].repeat(3, 0), "go to red") > right


def test_an_adapter_that_does_not_fit_changes_nothing():
    head = policy_for(2, seed=0).head
    live = head.adapter()
    with pytest.raises(ValueError, match="does not fit"):
        head.load(dict(list(head.blank(0).items())[:-1]))
    np.testing.assert_equal(head.adapter(), live)


def test_action_tokens_count_back_from_the_end_of_the_vocabulary():
    codec = tokens.ActionTokens(vocab_size=1000, bins=256)
    actions = np.array([-5, -1, 0, 1, 5], np.float32)
    assert codec.encode(actions).tolist() == [999, 999, 872, 744, 744]
    np.testing.assert_allclose(
        codec.decode(codec.encode(actions)), actions.clip(-1, 1), atol=1 / 254
    )
