"""The trainable head: peft LoRA on a module, and its adapter as named arrays."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from peft import LoraConfig, inject_adapter_in_model
from torch import nn

Adapter = dict[str, NDArray[np.float32]]


class LoraHead:
    """Freezes `module` and adds LoRA to the linear layers whose names match the regex `targets`."""

    def __init__(self, module: nn.Module, targets: str, rank: int) -> None:
        module.requires_grad_(False)
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets)
        self.module: nn.Module = inject_adapter_in_model(config, module)
        self.parameters: dict[str, nn.Parameter] = {
            name.replace(".default.", "."): parameter
            for name, parameter in sorted(self.module.named_parameters())
            if parameter.requires_grad
        }

    def blank(self, seed: int) -> Adapter:
        """An adapter that changes nothing yet: A as peft draws it, and B zero."""
        rng = np.random.default_rng(seed)
        adapter = {}
        for name, parameter in self.parameters.items():
            bound = parameter.shape[1] ** -0.5 if ".lora_A." in name else 0.0
            adapter[name] = rng.uniform(-bound, bound, parameter.shape).astype(np.float32)
        return adapter

    def adapter(self) -> Adapter:
        return {name: value.detach().numpy().copy() for name, value in self.parameters.items()}

    def load(self, adapter: Mapping[str, NDArray[np.float32]]) -> None:
        """Make `adapter` the live one. If it does not fit, nothing changes."""
        wanted = {(name, tuple(value.shape)) for name, value in self.parameters.items()}
        if misfits := wanted ^ {(name, value.shape) for name, value in adapter.items()}:
            raise ValueError(f"The adapter does not fit this head, at {min(misfits)[0]}.")
        with torch.no_grad():
            for name, parameter in self.parameters.items():
                parameter.copy_(torch.tensor(adapter[name]))
