"""Checkpoints in the published layouts, with random weights and made-up tokenizers.

Names and shapes are written out here as upstream's code saves them, apart from the readers.
"""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from models.checkpoint import Source

VQ_FOLDER = "pretrain_vq+mx-libero_90+fach-7+ng-7+nemb-128+nlatent-512"
MINIVLA_WEIGHTS = "checkpoints/step-122500-epoch-55-loss=0.0743.pt"
Q01 = [-0.6, -0.7, -0.9, -0.1, -0.15, -0.3, 0.0]
Q99 = [0.8, 0.85, 0.9, 0.12, 0.14, 0.3, 1.0]
STATISTICS = {
    "observation.state": {
        "mean": [-0.05, 0.03, 0.76, 2.97, -0.22, -0.13, 0.027, -0.027],
        "std": [0.1, 0.15, 0.38, 0.34, 0.9, 0.33, 0.014, 0.014],
    },
    "action": {
        "mean": [0.06, 0.09, -0.09, 0.0, 0.01, -0.01, -0.05],
        "std": [0.2, 0.22, 0.25, 0.04, 0.06, 0.08, 0.3],
    },
}
_WORDS = """system user assistant You are Qwen, created by Alibaba Cloud. You are a helpful
assistant. What action should the robot take to pick up push reach put open close and place it in
on the basket bowl plate drawer alphabet soup cream cheese salad dressing bbq sauce ketchup tomato
butter milk chocolate pudding orange juice red green blue yellow black block?"""


def write_minivla(folder: Path, vq: bool = False, full_size: bool = False) -> Source:
    """A run's folder in `checkpoint`, with `tokenizer` and `vq` beside it."""
    run, draw = folder / "checkpoint", _Draw(full_size)
    (run / "checkpoints").mkdir(parents=True)
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    plain = ["<tool_call>", *(f"<|unused_{n}|>" for n in range(18))]
    size = _tokenizer(folder / "tokenizer", 151_643 if full_size else 600, [], special, plain)
    rows = 64 * math.ceil((size + 256) / 64)
    if full_size:
        dino, siglip = (1024, 4096, 24, 256), (1152, 4304, 27, 256)
        width, mlp, layers, keys = 896, 4864, 24, 128
    else:
        dino, siglip = (32, 128, 3, 4), (48, 80, 2, 4)
        width, mlp, layers, keys = 48, 96, 4, 16
    towers = _under("dino_featurizer", _timm(*dino, dino=True))
    towers |= _under("siglip_featurizer", _timm(*siglip, dino=False))
    fused = dino[0] + siglip[0]
    projector = _linear("0", 4 * fused, fused) | _linear("2", width, 4 * fused)
    projector |= _linear("4", width, width)
    llm = _decoder(width, mlp, layers, width, keys, bias=True)
    llm = draw(_under("llm.model", llm | {"embed_tokens.weight": (rows, width)}))
    llm["llm.model.norm.weight"][::2] *= -1  # Or tied embeddings make a token predict itself.
    llm["llm.lm_head.weight"] = llm["llm.model.embed_tokens.weight"]
    parts = {"vision_backbone": draw(towers), "projector": draw(_under("projector", projector))}
    torch.save({"model": parts | {"llm_backbone": llm}}, run / MINIVLA_WEIGHTS)
    vla = {
        "base_vlm": "prism-qwen25-extra-dinosiglip-224px+0_5b",
        "action_tokenizer": f"{'libero_vq_' if vq else ''}extra_action_tokenizer",
        "image_sequence_len": 1,
        "use_wrist_image": False,
    }
    _json(run / "config.json", {"image_aug": True, "vla": vla})
    action = {"q01": Q01, "q99": Q99, "mask": [True] * 6 + [False]}
    _json(run / "dataset_statistics.json", {"libero_90": {"action": action}})
    if vq:
        _autoencoder(folder / "vq" / VQ_FOLDER, 512 if full_size else 16)
    return Source(run, folder / "tokenizer", folder / "vq" if vq else None)


def write_pi0(folder: Path, full_size: bool = False) -> Source:
    """A policy fine-tuned on LIBERO in `checkpoint`, with `tokenizer` beside it."""
    policy, rows = folder / "checkpoint", 257_152 if full_size else 600
    policy.mkdir(parents=True)
    _tokenizer(folder / "tokenizer", rows, ["<pad>", "<eos>", "<bos>", "<unk>"], ["<image>"], [])
    if full_size:
        vision, text, expert = (1152, 4304, 27, 256), (2048, 16_384), (1024, 4096)
        attention, chunk, replan = (18, 2048, 256), 50, 10
    else:
        vision, text, expert = (32, 48, 2, 4), (64, 96), (32, 48)
        attention, chunk, replan = (2, 64, 8), 10, 5
    vlm = _under("vision_tower.vision_model", _siglip(*vision))
    vlm |= _linear("multi_modal_projector.linear", text[0], vision[0])
    vlm |= _under("language_model", _decoder(*text, *attention, bias=False))
    shapes = _under("paligemma.model", vlm) | {"paligemma.lm_head.weight": (rows, text[0])}
    shapes |= _under("gemma_expert.model", _decoder(*expert, *attention, bias=False))
    shapes["gemma_expert.lm_head.weight"] = (rows, expert[0])
    shapes, width = _under("paligemma_with_expert", shapes), expert[0]
    shapes |= _linear("state_proj", width, 32) | _linear("action_in_proj", width, 32)
    shapes |= _linear("action_time_mlp_in", width, 2 * width)
    shapes |= _linear("action_time_mlp_out", width, width) | _linear("action_out_proj", 32, width)
    weights = _Draw(full_size)(_under("model", shapes))
    for name, tensor in weights.items():
        if name.endswith("norm.weight") and "vision_tower" not in name:
            tensor -= 1  # Gemma adds 1 to these.
    save_file(weights, policy / "model.safetensors")
    _pi0_settings(policy, chunk, replan, 14 * math.isqrt(vision[3]))
    return Source(policy, folder / "tokenizer")


def edit(file, change):
    """Let `change` alter the content of a JSON file in place."""
    content = json.loads(file.read_text())
    change(content)
    _json(file, content)


def copied(network, file):
    """The names of the weights that do not lie in a mapping of `file`."""
    ending, lines = str(file.resolve()), Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if line.endswith(ending)]
    return {
        name
        for name, weight in network.named_parameters()
        if not any(int(start, 16) <= weight.data_ptr() < int(end, 16) for start, end in spans)
    }


def _pi0_settings(policy, chunk, replan, size):
    cameras = ("image", "image2", "empty_camera_0")
    inputs = {
        f"observation.images.{c}": {"type": "VISUAL", "shape": [3, 256, 256]} for c in cameras
    }
    modes = {"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MEAN_STD"}
    config = {
        "type": "pi0",
        "input_features": inputs | {"observation.state": {"type": "STATE", "shape": [8]}},
        "output_features": {"action": {"type": "ACTION", "shape": [7]}},
        "chunk_size": chunk,
        "n_action_steps": replan,
        "image_resolution": [size, size],
        "empty_cameras": 1,
        "normalization_mapping": modes,
    }
    _json(policy / "config.json", config)
    scaling = {"eps": 1e-8, "norm_map": modes}
    before = {
        "rename_observations": {"rename_map": {}},
        "to_batch": {},
        "pi0_new_line": {},
        "tokenizer": {"max_length": 48, "tokenizer_name": "google/paligemma-3b-pt-224"},
        "device": {"device": "cuda"},
        "normalizer": scaling,
    }
    after = {"unnormalizer": scaling, "device": {"device": "cpu"}}
    flat = {f"{k}.{s}": torch.tensor(v) for k, each in STATISTICS.items() for s, v in each.items()}
    for name, options in (("policy_preprocessor", before), ("policy_postprocessor", after)):
        steps = [{"registry_name": f"{k}_processor", "config": v} for k, v in options.items()]
        for index, step in enumerate(steps):
            if step["config"] is scaling:
                step["state_file"] = f"{name}_step_{index}_{step['registry_name']}.safetensors"
                save_file(flat, policy / step["state_file"])
        _json(policy / f"{name}.json", {"name": name, "steps": steps})


class _Draw:
    """Weights that keep activations near 1. Large ones repeat a block of draws, for speed."""

    _BLOCK = 1_000_003

    def __init__(self, half):
        self.dtype = torch.bfloat16 if half else torch.float32
        self.rng = torch.Generator().manual_seed(0)

    def __call__(self, shapes):
        return {name: self.one(name, shape) for name, shape in shapes.items()}

    def one(self, name, shape):
        count = math.prod(shape)
        values = torch.randn(min(count, self._BLOCK), generator=self.rng)
        if len(shape) > 1:
            values /= math.sqrt(math.prod(shape[1:]))
        else:
            values = 0.1 * values + (0 if name.endswith("bias") else 1)
        tensor = torch.empty(count, dtype=self.dtype)
        for block in tensor.split(self._BLOCK):
            block.copy_(values[: len(block)])
        return tensor.view(shape)


def _under(prefix, shapes):
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _repeated(prefix, count, shapes):
    return {f"{prefix}.{n}.{name}": shape for n in range(count) for name, shape in shapes.items()}


def _linear(name, outputs, *inputs):
    """A linear layer, a convolution or, with no inputs, a layer norm."""
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}


def _mlp(width, mlp):
    return _linear("mlp.fc1", mlp, width) | _linear("mlp.fc2", width, mlp)


def _timm(width, mlp, layers, patches, dino):
    block = _linear("norm1", width) | _linear("norm2", width) | _mlp(width, mlp)
    block |= _linear("attn.qkv", 3 * width, width) | _linear("attn.proj", width, width)
    shapes = _linear("patch_embed.proj", width, 3, 14, 14) | _linear("norm", width)
    shapes["pos_embed"] = (1, patches, width)
    if dino:
        block |= {"ls1.gamma": (width,), "ls2.gamma": (width,)}
        shapes |= {"cls_token": (1, 1, width), "reg_token": (1, 4, width)}
    else:
        pool = _linear("q", width, width) | _linear("kv", 2 * width, width) | _mlp(width, mlp)
        pool |= _linear("proj", width, width) | _linear("norm", width) | {"latent": (1, 1, width)}
        shapes |= _under("attn_pool", pool)
    return shapes | _repeated("blocks", layers, block)


def _siglip(width, mlp, layers, patches):
    block = _linear("layer_norm1", width) | _linear("layer_norm2", width) | _mlp(width, mlp)
    for name in ("q", "k", "v", "out"):
        block |= _linear(f"self_attn.{name}_proj", width, width)
    shapes = _linear("embeddings.patch_embedding", width, 3, 14, 14)
    shapes["embeddings.position_embedding.weight"] = (patches, width)
    return shapes | _linear("post_layernorm", width) | _repeated("encoder.layers", layers, block)


def _decoder(width, mlp, layers, queries, keys, bias):
    block = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "self_attn.o_proj.weight": (width, queries),
        "mlp.gate_proj.weight": (mlp, width),
        "mlp.up_proj.weight": (mlp, width),
        "mlp.down_proj.weight": (width, mlp),
    }
    for name, outputs in (("q", queries), ("k", keys), ("v", keys)):
        block[f"self_attn.{name}_proj.weight"] = (outputs, width)
        if bias:
            block[f"self_attn.{name}_proj.bias"] = (outputs,)
    return _repeated("layers", layers, block) | {"norm.weight": (width,)}


def _autoencoder(folder, latent):
    (folder / "checkpoints").mkdir(parents=True)
    draw, state = _Draw(half=False), {"optimizer": {"state": {0: {"step": torch.tensor(1.0)}}}}
    for part, inputs, outputs in (("encoder", 56, latent), ("decoder", latent, 56)):
        hidden = _linear("encoder.0", 128, inputs) | _linear("encoder.2", 128, 128)
        state[part] = draw(hidden | _linear("fc", outputs, 128))
    book = {"initted": (1,), "cluster_size": (1, 128)}
    book |= {"embed": (1, 128, latent), "embed_avg": (1, 128, latent)}
    books = draw(_repeated("layers", 7, _under("_codebook", book)))
    state["vq_embedding"] = {name: 0.3 * (128 * latent) ** 0.5 * t for name, t in books.items()}
    torch.save(state, folder / "checkpoints" / "model.pt")
    sizes = {"input_dim_h": 8, "input_dim_w": 7, "n_latent_dims": latent}
    _json(folder / "config.json", sizes | {"vqvae_n_embed": 128, "vqvae_groups": 7})


def _tokenizer(folder, size, first, special, plain):
    """`size` tokens, which begin with `first`, and then added ones. Returns the total."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=first,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" ".join(_WORDS.split())], trainer)
    trained = json.loads(tokenizer.to_str())
    vocabulary = trained["model"]["vocab"]
    vocabulary |= {f"filler{index}": index for index in range(len(vocabulary), size)}
    tokenizer = Tokenizer.from_str(json.dumps(trained))
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens(plain)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer.get_vocab_size()


def _json(file, value):
    file.write_text(json.dumps(value, indent=2))
