"""Engines run the frozen parts of a backbone."""

from typing import Literal, Protocol

from torch import Tensor

Device = Literal["cuda", "cpu"]


class Engine(Protocol):
    """One frozen part, with the inputs and outputs of the module that it was made from.

    Tensors are float32, on the engine's device. Outputs stay valid after later calls.
    """

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]: ...
