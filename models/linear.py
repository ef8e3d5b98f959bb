"""A checkpoint's frozen linear layers."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn

Project = Callable[[Tensor], Tensor]


class Linear(nn.Module):
    """The layers called `names`, which all read the same input, stacked into one matrix."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, tensors: Mapping[str, Tensor], *names: str) -> None:
        super().__init__()
        self.shapes = {name: tensors[f"{name}.weight"].shape for name in names}
        for kind in ("weight", "bias"):
            found = [tensors[key] for name in names if (key := f"{name}.{kind}") in tensors]
            self.register_buffer(kind, torch.cat(found).float() if found else None)


Bind = Callable[[Linear], Project]
"""Makes a layer a plain function, with or without an adapter, once for many calls."""


def frozen(linear: Linear) -> Project:
    return partial(nn.functional.linear, weight=linear.weight, bias=linear.bias)
