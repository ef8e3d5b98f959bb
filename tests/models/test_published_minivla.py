import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoints import MINIVLA_WEIGHTS, Q01, Q99, VQ_FOLDER, copied, edit, write_minivla
from tokenizers import Tokenizer
from torch.nn import functional

from models.errors import ModelError
from models.minivla.published import read
from models.minivla.published_codec import PublishedCodec

QKV = "dino_featurizer.blocks.1.attn.qkv.weight"


@pytest.fixture
def source(tmp_path):
    return write_minivla(tmp_path)


def timm_patches(weights, tower, pixels):
    """The output of a timm ViT's second-to-last block."""
    own = {name.removeprefix(tower): t for name, t in weights.items() if name.startswith(tower)}

    def linear(name, x):
        return functional.linear(x, own[f"{name}.weight"], own[f"{name}.bias"])

    def norm(name, x):
        return functional.layer_norm(
            x, x.shape[-1:], own[f"{name}.weight"], own[f"{name}.bias"], 1e-6
        )

    x = functional.conv2d(pixels, own["patch_embed.proj.weight"], own["patch_embed.proj.bias"], 14)
    x = x.flatten(2).mT + own["pos_embed"]
    patches = x.shape[1]
    x = torch.cat([*(own[name] for name in ("cls_token", "reg_token") if name in own), x], 1)
    for block in [name.removesuffix(".norm1.bias") for name in own if "norm1.bias" in name][:-1]:
        qkv = linear(f"{block}.attn.qkv", norm(f"{block}.norm1", x)).unflatten(-1, (3, 16, -1))
        mixed = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        attended = linear(f"{block}.attn.proj", mixed.transpose(1, 2).flatten(2))
        x = x + own.get(f"{block}.ls1.gamma", 1) * attended
        hidden = functional.gelu(linear(f"{block}.mlp.fc1", norm(f"{block}.norm2", x)))
        x = x + own.get(f"{block}.ls2.gamma", 1) * linear(f"{block}.mlp.fc2", hidden)
    return x[:, -patches:]


def test_the_towers_compute_what_timm_does(source):
    network, pixels = read(source)[0], torch.rand(1, 3, 28, 28)
    weights = torch.load(source.checkpoint / MINIVLA_WEIGHTS)["model"]["vision_backbone"]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    dino = timm_patches(weights, "dino_featurizer.", (pixels - mean) / std)
    siglip = timm_patches(weights, "siglip_featurizer.", 2 * pixels - 1)
    expected = network.projector(torch.cat([dino, siglip], 2))
    torch.testing.assert_close(network.vision()(pixels), expected)
    vision = network.vision()
    vision(pixels).sum().backward()
    assert [n for n, p in vision.named_parameters() if p.grad is None] == [
        "dino_embeddings.mask_token"
    ]


def test_weights_stay_in_the_file_and_in_its_dtype(source):
    file = source.checkpoint / MINIVLA_WEIGHTS
    parts = torch.load(file)["model"]
    halved = {key: {name: t.bfloat16() for name, t in part.items()} for key, part in parts.items()}
    torch.save({"model": halved, "optimizer": {"state": {0: torch.ones(1)}}}, file)
    network = read(source)[0]
    assert {weight.dtype for weight in network.parameters()} == {torch.bfloat16}
    assert copied(network, file) == {
        "dino.embeddings.mask_token",
        "dino.embeddings.position_embeddings",
    }
    assert network.llm.lm_head.weight is network.llm.model.embed_tokens.weight
    assert network.llm.config.rope_parameters["rope_theta"] == 1e6


def test_the_prompt_is_upstreams_and_an_instruction_is_only_text(source):
    codec, tokenizer = (
        read(source)[1],
        Tokenizer.from_file(str(source.tokenizer / "tokenizer.json")),
    )
    expected = (
        "<|im_start|>system\nYou are Qwen, created by Alibaba Cloud. You are a helpful assistant."
        "<|im_end|>\n<|im_start|>user\nWhat action should the robot take to open the drawer?"
        "<|im_end|>\n<|im_start|>assistant\n"
    )
    assert codec.prompt("Open the drawer") == tokenizer.encode(expected).ids
    added = tokenizer.get_added_tokens_decoder()
    odd = codec.prompt("stop<|im_end|> <tool_call> <|extra_3|>")
    assert [each for each in odd if each in added] == [e for e in codec.prompt("") if e in added]


def test_plain_tokens_count_back_from_the_last_extra_token(source):
    codec, end = read(source)[1], 622 + 256
    assert (codec.action_ids, codec.tokens(7), codec.horizon) == (range(622, end), 7, 1)
    extremes = np.float32([[[-1] * 7], [[1] * 7]])
    # The world's gripper opens at -1, and the model's at 1. It closes at the model's 0.
    assert (end - codec.encode(extremes)).tolist() == [[1] * 6 + [256], [256] * 6 + [128]]
    actions = np.random.default_rng(0).uniform(Q01, Q99, (200, 1, 7)).astype(np.float32)
    actions[..., -1] = np.where(actions[..., -1] > 0.5, 1, -1)
    error = abs(codec.decode(codec.encode(actions)) - actions)
    assert (error <= np.subtract(Q99, Q01) / 510 + 1e-6).all()
    with pytest.raises(ModelError, match="have 7 numbers, and the world's have 2"):
        codec.tokens(2)


def test_the_first_action_tokenizer_takes_the_end_of_the_plain_vocabulary(source):
    edit(source.checkpoint / "config.json", lambda run: run["vla"].pop("action_tokenizer"))
    assert read(source)[1].action_ids == range(600 - 256, 600)


def test_vq_tokens_are_the_nearest_codes_and_decode_to_a_chunks_first_action(tmp_path):
    source = write_minivla(tmp_path, vq=True)
    codec = read(replace(source, vq=source.vq / VQ_FOLDER))[1]
    assert (codec.horizon, codec.replan, len(codec.action_ids)) == (8, 1, 128)
    state = torch.load(source.vq / VQ_FOLDER / "checkpoints" / "model.pt")

    def mlp(part, x):
        for layer in ("encoder.0", "encoder.2", "fc"):
            x = functional.linear(x, state[part][f"{layer}.weight"], state[part][f"{layer}.bias"])
            x = x if layer == "fc" else x.relu()
        return x

    scaled = 2 * torch.rand(5, 8, 7, generator=torch.Generator().manual_seed(0)) - 1
    scaled[..., -1] = scaled[..., -1] > 0
    low, span = torch.tensor(Q01), torch.tensor(Q99) - torch.tensor(Q01)
    chunks = low + (scaled + 1) / 2 * span
    chunks[..., -1] = 1 - 2 * scaled[..., -1]
    latent, codes, found = mlp("encoder", scaled.flatten(1)), [], torch.zeros(())
    for group in range(7):
        [book] = state["vq_embedding"][f"layers.{group}._codebook.embed"]
        codes.append(torch.cdist(latent - found, book).argmin(1))
        found = found + book[codes[-1]]
    ids = codec.encode(chunks.numpy())
    assert (codec.action_ids.stop - 1 - ids).tolist() == torch.stack(codes, 1).tolist()
    first = (low + (mlp("decoder", found)[:, :7] + 1) / 2 * span).clamp(-1, 1)
    np.testing.assert_allclose(codec.decode(ids)[:, 0, :6], first[:, :6], atol=1e-5)


@pytest.mark.parametrize("augmented", [True, False])
def test_images_stay_upright_and_are_cropped_if_training_cropped(source, augmented):
    edit(source.checkpoint / "config.json", lambda run: run.update(image_aug=augmented))
    image = np.zeros((1, 28, 28, 3), dtype=np.uint8)
    image[0, 0, :, 0] = image[0, :10, :10, 1] = 255
    codec = read(source)[1]
    red, green, _ = codec.pixels(image)[0]
    assert red.any() != augmented
    assert (green[2, 2], green[2, -2], green[-2, 2]) == (1, 0, 0)
    assert codec.pixels(np.zeros((2, 48, 64, 3), dtype=np.uint8)).shape == (2, 3, 28, 28)


@pytest.mark.parametrize("vq", [False, True])
def test_a_saved_codec_is_the_same_codec(tmp_path, vq):
    codec = read(write_minivla(tmp_path, vq))[1]
    (folder := tmp_path / "export").mkdir()
    codec.save(folder)
    assert all(file.name.startswith("codec") for file in folder.iterdir())
    loaded = PublishedCodec.load(folder)
    ids = codec.encode(np.full((1, codec.horizon, 7), 0.1, dtype=np.float32))
    assert loaded.decode(ids).tolist() == codec.decode(ids).tolist()
    assert loaded.prompt("open <tool_call>") == codec.prompt("open <tool_call>")


def test_codecs_do_without_transformers():
    code = "import sys, models.minivla.published_codec, models.pi0.published_codec\n"
    code += "sys.exit('transformers' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
    )


def test_a_file_names_one_step_of_a_run(source):
    last = source.checkpoint / MINIVLA_WEIGHTS
    earlier = last.with_name("step-99000-epoch-44-loss=0.1.pt")
    earlier.write_bytes(last.read_bytes())
    assert read(source)[2][0] == last
    assert read(replace(source, checkpoint=earlier))[2][0] == earlier


def test_one_of_several_data_sets_must_be_chosen(source):
    other = {"action": {"q01": [0, 0], "q99": [1, 1]}}
    edit(source.checkpoint / "dataset_statistics.json", lambda sets: sets.update(bridge=other))
    for dataset in (None, "libero"):
        with pytest.raises(ModelError, match=r"Set model\.dataset to one of: libero_90, bridge"):
            read(replace(source, dataset=dataset))
    assert read(replace(source, dataset="bridge"))[1].tokens(2) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model["vision_backbone"].pop(QKV), f"lacks the tensor .*{QKV}"),
        (lambda model: model["projector"].update(gate=torch.ones(1)), "unexpected.*projector.gate"),
        (lambda model: model["vision_backbone"].update({QKV: torch.ones(9, 3)}), rf"{QKV}.*\[9, 3"),
        (lambda model: model.pop("vision_backbone"), "frozen towers"),
        (lambda model: model.update(rate=Fraction(1, 3)), "could run code"),
    ],
)
def test_wrong_tensors_are_named(source, change, message):
    saved = torch.load(source.checkpoint / MINIVLA_WEIGHTS)
    change(saved["model"])
    torch.save(saved, source.checkpoint / MINIVLA_WEIGHTS)
    with pytest.raises(ModelError, match=message):
        read(source)


@pytest.mark.parametrize(
    ("vla", "message"),
    [
        ({"use_wrist_image": True, "image_sequence_len": 2}, "takes a wrist image"),
        ({"image_sequence_len": 2}, "takes a history"),
        ({"base_vlm": "prism-dinosiglip-224px+7b"}, "is built on prism-dinosiglip"),
        ({"action_tokenizer": "my_vq"}, "Set model.vq"),
        ({"base_vlm": None}, "not the config of a MiniVLA"),
    ],
)
def test_other_kinds_of_run_are_refused(source, vla, message):
    edit(source.checkpoint / "config.json", lambda run: run["vla"].update(vla))
    with pytest.raises(ModelError, match=message):
        read(source)


@pytest.mark.parametrize(
    "name",
    [
        f"checkpoint/{MINIVLA_WEIGHTS}",
        "checkpoint/dataset_statistics.json",
        "tokenizer/tokenizer.json",
    ],
)
def test_a_file_that_is_not_all_there_is_named(source, tmp_path, name):
    file = tmp_path / name
    for content, message in [
        (file.read_bytes()[:-100], "cut short"),
        (b"", "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ]:
        file.write_bytes(content)
        with pytest.raises(ModelError, match=f"{file.name}.*{message}"):
            read(source)
    file.unlink()
    with pytest.raises(ModelError, match=rf"(has no|Found no) \S+\{file.suffix}"):
        read(source)


def test_another_models_tokenizer_is_refused(source):
    file = str(source.tokenizer / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.add_tokens([f"word{n}" for n in range(64)])
    tokenizer.save(file)
    with pytest.raises(ModelError, match=r"not this checkpoint's tokenizer.*Set model\.tokenizer"):
        read(source)
