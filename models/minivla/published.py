"""A MiniVLA as openvla-mini's training leaves it: a run's folder, here or on the hub."""

import re
from pathlib import Path

from pydantic import BaseModel, Field, FiniteFloat

from models.checkpoint import Source
from models.errors import ModelError
from models.hub import Files, parse, whole
from models.minivla.codec import Codec
from models.minivla.network import MiniVla
from models.minivla.published_codec import BINS, PublishedCodec, Settings
from models.minivla.published_weights import read_network
from models.minivla.vq import Vq, read_vq
from models.text import Text, tokenizer_file

CHECKPOINT = "Stanford-ILIAD/minivla-libero90-prismatic"
TOKENIZER = "Qwen/Qwen2.5-0.5B"
VQ = "Stanford-ILIAD/pretrain_vq"
_LIBERO_VQ = "pretrain_vq+mx-libero_90+fach-{}+ng-7+nemb-128+nlatent-512"
_VQ_FOLDERS = {
    "libero_vq_action_tokenizer": _LIBERO_VQ.format(7),
    "libero_vq_extra_action_tokenizer": _LIBERO_VQ.format(7),
    "libero_vq_h0_extra_action_tokenizer": _LIBERO_VQ.format(0),
    "bridge_vq_extra_action_tokenizer": (
        "pretrain_modvq+mx-bridge_dataset+fach-7+ng-7+nemb-256+nlatent-512"
    ),
}
_EXTRA_TOKENS = 256
_ROW_MULTIPLE = 64
_WITH_ADDED_TOKENS = {151_643: 151_665}
"""Qwen2.5's count. Other Qwens have the same words, and would shift every action token."""


class _Vla(BaseModel):
    base_vlm: str
    action_tokenizer: str = "action_tokenizer"
    image_sequence_len: int = 1
    use_wrist_image: bool = False


class _Run(BaseModel):
    vla: _Vla
    image_aug: bool = True


class _Quantiles(BaseModel):
    q01: list[FiniteFloat] = Field(min_length=1)
    q99: list[FiniteFloat]
    mask: list[bool] | None = None


class _Statistics(BaseModel):
    action: _Quantiles


def read(source: Source) -> tuple[MiniVla, Codec, list[Path]]:
    """The small files are read first, so that a mistake shows before the weights are fetched."""
    location, weights = source.checkpoint or CHECKPOINT, None
    if isinstance(location, Path) and location.is_file():
        location, weights = location.absolute().parent.parent, whole(location)
    files = Files(location, "model.checkpoint")
    config_file = files.get("config.json")
    run = parse(config_file, _Run, "the config of a MiniVLA")
    _check_kind(run.vla, files)
    statistics_file = files.get("dataset_statistics.json")
    low, high = _bounds(statistics_file, source.dataset)
    text = Text(text_file := tokenizer_file(source.tokenizer or TOKENIZER))
    vq, vq_files = _autoencoder(source, run.vla.action_tokenizer, len(low))
    weights = weights or files.get(_last_step(files))
    network = read_network(weights, vq.config.vqvae_n_embed if vq else BINS)
    settings = Settings(
        image_size=network.config.image_size,
        crop=run.image_aug,
        end_id=_end_id(text, "extra" in run.vla.action_tokenizer, network.config.vocab_size),
        low=low,
        high=high,
        vq=vq.config if vq else None,
    )
    defining = [weights, config_file, statistics_file, text_file, *vq_files]
    return network, PublishedCodec(settings, text, vq), defining


def _check_kind(vla: _Vla, files: Files) -> None:
    if vla.use_wrist_image or vla.image_sequence_len != 1:
        problem = "takes a wrist image" if vla.use_wrist_image else "takes a history of images"
    elif "qwen25" not in vla.base_vlm and "/" not in vla.base_vlm:  # A path tells nothing.
        problem = f"is built on {vla.base_vlm}"
    else:
        return
    raise ModelError(
        f"{files} {problem}, and only a MiniVLA with Qwen2.5 and one image can be run. "
        f"Set model.checkpoint to one, such as {CHECKPOINT}."
    )


def _bounds(file: Path, dataset: str | None) -> tuple[list[float], list[float]]:
    datasets = parse(file, dict[str, _Statistics], "a MiniVLA's action statistics")
    if not datasets:
        raise ModelError(f"{file} has no statistics. Copy in the file that training wrote.")
    if dataset is None and len(datasets) == 1:
        (dataset,) = datasets
    if dataset is None or dataset not in datasets:
        problem = f"no statistics for {dataset}" if dataset else "statistics for several data sets"
        raise ModelError(
            f"{file} has {problem}. Set model.dataset to one of: {', '.join(datasets)}."
        )
    action = datasets[dataset].action
    mask = action.mask or [True] * len(action.q01)
    if not len(action.q01) == len(action.q99) == len(mask):
        raise ModelError(
            f"In {file}, q01, q99 and mask differ in length. Copy in the file that training wrote."
        )
    return (
        [low if scaled else -1 for low, scaled in zip(action.q01, mask, strict=True)],
        [high if scaled else 1 for high, scaled in zip(action.q99, mask, strict=True)],
    )


def _autoencoder(source: Source, kind: str, action_dim: int) -> tuple[Vq | None, list[Path]]:
    if kind in ("action_tokenizer", "extra_action_tokenizer"):
        if source.vq:
            raise ModelError("This MiniVLA has plain action tokens. Remove model.vq.")
        return None, []
    if kind not in _VQ_FOLDERS and not source.vq:
        raise ModelError(
            f"This MiniVLA's action tokenizer, {kind}, is not a published one. "
            "Set model.vq to the folder of its autoencoder."
        )
    files = Files(source.vq or VQ, "model.vq")
    nested = kind in _VQ_FOLDERS and not files.has("config.json")
    vq, vq_files = read_vq(files, f"{_VQ_FOLDERS[kind]}/" if nested else "")
    if vq.config.input_dim_w != action_dim:
        raise ModelError(
            f"{files} is for actions of {vq.config.input_dim_w} numbers, and the checkpoint's have "
            f"{action_dim}. Set model.vq to the autoencoder that it was trained with."
        )
    return vq, vq_files


def _last_step(files: Files) -> str:
    def step(name: str) -> int:
        match = re.search(r"step-(\d+)", name)
        return int(match[1]) if match else -1

    saved = (name for name in files.names() if re.fullmatch(r"checkpoints/[^/.][^/]*\.pt", name))
    if names := sorted(name for name in saved if "optimizer" not in name):
        return max(names, key=step)
    raise ModelError(
        f"Found no checkpoints/*.pt in {files}. "
        "Check model.checkpoint and, for a hub name, that the hub is in reach."
    )


def _end_id(text: Text, extra: bool, rows: int) -> int:
    """Upstream may add extra tokens, and then pads the embeddings."""
    words = text.size(added_tokens=False)
    size = _WITH_ADDED_TOKENS.get(words) or text.size(added_tokens=True)
    possible = [size + _EXTRA_TOKENS] if extra else [size, size + _EXTRA_TOKENS]
    if not any(0 <= rows - tokens < _ROW_MULTIPLE for tokens in possible):
        raise text.mismatch(f"it makes {possible[0]} tokens, and the model has {rows} embeddings")
    return size + _EXTRA_TOKENS if extra else words
