"""Export of a frozen part to ONNX, once for all the processes that share a cache."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock

OPSET = 18


@dataclass(frozen=True)
class FrozenPart:
    name: str
    module: torch.nn.Module
    example: tuple[torch.Tensor, ...]
    """Made-up inputs."""
    free_axes: Sequence[Sequence[int]]
    """For each input, the axes whose length varies."""


def exported(part: FrozenPart, folder: Path) -> Path:
    """The part's graph in `folder`, exported now if it is not there yet."""
    folder.mkdir(parents=True, exist_ok=True)
    graph = folder / f"{part.name}.onnx"
    with FileLock(graph.with_suffix(".lock")):
        if not graph.exists():
            draft = graph.with_suffix(".draft")
            _export(part, draft)
            draft.replace(graph)
    return graph


def _export(part: FrozenPart, graph: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in part.free_axes]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            part.module.eval(),
            part.example,
            graph,
            dynamo=True,
            dynamic_shapes=shapes,
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
