"""Engines run the frozen parts of a backbone."""

from typing import Protocol

from torch import Tensor


class Engine(Protocol):
    """One frozen part, with the inputs and outputs of the module that it was made from."""

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]: ...
