"""A checkpoint's tensors, mapped from its file, each of which must find its place."""

import pickle
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from models.errors import ModelError
from models.hub import damaged

Shape = Sequence[int]


class Stored:
    def __init__(self, file: Path) -> None:
        """Nested dictionaries are flattened, with dots between the keys."""
        self.file = file
        self._tensors = dict(_flatten(_read(file), ""))
        self._unused = set(self._tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def shape(self, name: str, axes: int) -> Shape:
        """For reading a model's sizes."""
        shape = self._find(name).shape
        if len(shape) != axes or 0 in shape:
            raise self.refuse(f"has {name} in the shape {list(shape)}, and not with {axes} axes")
        return shape

    def layers(self, prefix: str) -> int:
        """How many numbered layers follow `prefix`."""
        numbered = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", name) for name in self)
        return 1 + max((int(match[1]) for match in numbered if match), default=0)

    def take(self, name: str, shape: Shape) -> Tensor:
        tensor = self._find(name)
        if list(tensor.shape) != list(shape):
            raise self.refuse(
                f"has {name} in the shape {list(tensor.shape)}, "
                f"where the rest of the checkpoint calls for {list(shape)}"
            )
        if not tensor.is_floating_point():
            raise self.refuse(f"has {name} as {tensor.dtype}, and quantised weights cannot be read")
        self._unused.discard(name)
        return tensor

    def ignore(self, pattern: str) -> None:
        """Tensors that belong in the checkpoint, and play no part in acting."""
        self._unused = {name for name in self._unused if not re.fullmatch(pattern, name)}

    def finish(self) -> None:
        if names := sorted(self._unused):
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            raise self.refuse(f"has unexpected tensors: {', '.join(names[:5])}{more}")

    def refuse(self, problem: str) -> ModelError:
        return ModelError(
            f"{self.file} {problem}. Use a checkpoint in one of the layouts of docs/models.md."
        )

    def _find(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise self.refuse(f"lacks the tensor {name}")
        return self._tensors[name]


def fill(module: nn.Module, find: Callable[[str, Shape], Tensor]) -> None:
    """Make each weight of `module` the tensor found for its name and shape, without a copy."""
    found = {name: find(name, empty.shape) for name, empty in module.state_dict().items()}
    module.load_state_dict(found, assign=True)


def _read(file: Path) -> Any:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        return torch.load(file, map_location="cpu", mmap=True, weights_only=True)
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{file} holds Python objects besides tensors, and loading those could run code. "
            "If you trust it, load it yourself and save its tensors alone."
        ) from error
    except (SafetensorError, RuntimeError, OSError, EOFError, ValueError) as error:
        if "allocate memory" in str(error):
            raise ModelError(
                f"{file} is too large to map into this machine's memory. "
                "Run `mute-node model export` on a larger one."
            ) from error
        raise damaged(file) from error


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value.detach()
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flatten(inner, f"{name}.{key}" if name else str(key))
