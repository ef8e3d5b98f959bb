"""The trainable head: LoRA on a module's linear layers, and its adapter as named arrays.

Names, shapes and scale are peft's. Its layers are not used, because a head acts on a few tokens,
where their overhead is most of the time.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import linear as project

from models.linear import Bind, Linear, Project

Adapter = dict[str, NDArray[np.float32]]

SCALE = 2
"""peft's `lora_alpha` over the rank."""
_MERGE_UP_TO = 1 << 17
"""For a matrix of this many weights, adding the adapter in costs less than two more products."""


class LoraHead:
    def __init__(self, module: nn.Module, rank: int) -> None:
        self._linears = [each for each in module.modules() if isinstance(each, Linear)]
        matrices = {}
        for linear in self._linears:
            for name, (outputs, inputs) in linear.shapes.items():
                matrices[f"{name}.lora_A.weight"] = linear.weight.new_zeros(rank, inputs)
                matrices[f"{name}.lora_B.weight"] = linear.weight.new_zeros(outputs, rank)
        self.parameters = {name: nn.Parameter(matrices[name]) for name in sorted(matrices)}
        self._served: tuple[object, Bind] = None, self.bind
        self.load(self.blank(seed=0))

    def bind(self, linear: Linear) -> Project:
        """The layer under the adapter that is live now."""
        downs: list[Tensor] = [self.parameters[f"{name}.lora_A.weight"] for name in linear.shapes]
        ups = [self.parameters[f"{name}.lora_B.weight"] for name in linear.shapes]
        down, up = (torch.cat(downs), torch.block_diag(*ups)) if ups[1:] else (downs[0], ups[0])
        weight, bias = linear.weight, linear.bias
        if weight.numel() <= _MERGE_UP_TO:
            return partial(project, weight=torch.addmm(weight, up, down, alpha=SCALE), bias=bias)

        def adapted(inputs: Tensor) -> Tensor:
            change = project(project(inputs, down), up)
            return project(inputs, weight, bias).add(change, alpha=SCALE)

        return adapted

    def served(self) -> Bind:
        """`bind` for acting. It has no gradients, and is remembered until the adapter changes."""
        state = [(each.data_ptr(), each._version) for each in self.parameters.values()]
        if state != self._served[0]:
            with torch.no_grad():
                bound = {linear: self.bind(linear) for linear in self._linears}
            self._served = state, bound.__getitem__
        return self._served[1]

    @contextmanager
    def trying(self, adapter: Mapping[str, NDArray[np.float32]]) -> Iterator[None]:
        live = self.parameters
        self.parameters = {
            name: nn.Parameter(torch.tensor(adapter[name], device=value.device))
            for name, value in live.items()
        }
        try:
            with torch.no_grad():
                yield
        finally:
            self.parameters, self._served = live, (None, self.bind)

    def blank(self, seed: int) -> Adapter:
        """A as peft draws it, and B zero."""
        rng = np.random.default_rng(seed)
        adapter = {}
        for name, parameter in self.parameters.items():
            bound = parameter.shape[1] ** -0.5 if ".lora_A." in name else 0.0
            adapter[name] = rng.uniform(-bound, bound, parameter.shape).astype(np.float32)
        return adapter

    def adapter(self) -> Adapter:
        return {name: value.numpy(force=True).copy() for name, value in self.parameters.items()}

    def load(self, adapter: Mapping[str, NDArray[np.float32]]) -> None:
        wanted = {(name, tuple(value.shape)) for name, value in self.parameters.items()}
        if misfits := wanted ^ {(name, value.shape) for name, value in adapter.items()}:
            raise ValueError(f"The adapter does not fit this head, at {min(misfits)[0]}.")
        with torch.no_grad():
            for name, parameter in self.parameters.items():
                parameter.copy_(torch.tensor(adapter[name]))
