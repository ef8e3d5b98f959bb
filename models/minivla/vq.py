"""VQ-BeT's residual quantiser, with which a MiniVLA's tokens stand for a chunk of actions."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, PositiveInt

from models.hub import Files, parse
from models.observations import Floats
from models.stored import Stored

_LAYERS = ("encoder.0", "encoder.2", "fc")


class VqConfig(BaseModel):
    input_dim_h: PositiveInt
    """Actions in a chunk."""
    input_dim_w: PositiveInt
    """Numbers in an action."""
    n_latent_dims: PositiveInt
    vqvae_n_embed: PositiveInt
    vqvae_groups: PositiveInt
    act_scale: PositiveFloat = 1.0


class Vq:
    def __init__(self, config: VqConfig, weights: dict[str, Floats]) -> None:
        self.config, self.weights = config, weights

    def encode(self, chunks: Floats) -> NDArray[np.int64]:
        """Each group's code is the one nearest to what the groups before it left over."""
        flat = chunks.reshape(len(chunks), self.config.input_dim_h * self.config.input_dim_w)
        residual = self._mlp("encoder", flat / np.float32(self.config.act_scale))
        codes = []
        for book in self.weights["codebooks"].astype(np.float64):
            codes.append(((book**2).sum(1) - 2 * residual @ book.T).argmin(1))
            residual = residual - book[codes[-1]]
        return np.stack(codes, axis=1).astype(np.int64)

    def decode(self, codes: NDArray[np.int64]) -> Floats:
        latent = self.weights["codebooks"][np.arange(self.config.vqvae_groups), codes].sum(1)
        flat = self._mlp("decoder", latent) * np.float32(self.config.act_scale)
        return flat.reshape(len(codes), self.config.input_dim_h, self.config.input_dim_w)

    def _mlp(self, part: str, values: Floats) -> Floats:
        for layer in _LAYERS:
            name = f"{part}.{layer}"
            values = values @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]
            if layer != _LAYERS[-1]:
                values = np.maximum(values, 0)
        return values


def read_vq(files: Files, subfolder: str) -> tuple[Vq, list[Path]]:
    """`subfolder` is empty, or ends in a slash."""
    config_file = files.get(f"{subfolder}config.json")
    config = parse(config_file, VqConfig, "the config of an action autoencoder")
    stored = Stored(files.get(f"{subfolder}checkpoints/model.pt"))
    chunk, latent = config.input_dim_h * config.input_dim_w, config.n_latent_dims
    hidden = stored.shape("encoder.encoder.0.weight", 2)[0]
    shapes: dict[str, tuple[int, ...]] = {}
    for part, first, last in (("encoder", chunk, latent), ("decoder", latent, chunk)):
        sizes = (first, hidden, hidden, last)
        for layer, inputs, outputs in zip(_LAYERS, sizes, sizes[1:], strict=False):
            shapes[f"{part}.{layer}.weight"] = (outputs, inputs)
            shapes[f"{part}.{layer}.bias"] = (outputs,)
    weights = {name: stored.take(name, shape).float().numpy() for name, shape in shapes.items()}
    book = (1, config.vqvae_n_embed, latent)
    books = [f"vq_embedding.layers.{group}._codebook.embed" for group in range(config.vqvae_groups)]
    weights["codebooks"] = np.concatenate([stored.take(n, book).float().numpy() for n in books])
    stored.ignore(r"optimizer\..*|.*\._codebook\.(initted|cluster_size|embed_avg)")
    stored.finish()
    return Vq(config, weights), [config_file, stored.file]
