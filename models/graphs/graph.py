"""An exported part on disk. A node opens it at each start, so this imports no ONNX tools."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from models.errors import ModelError
from models.graphs.part import Axis

Precision = Literal["fp32", "fp16", "bf16", "int8"]
Shape = tuple[int | Axis, ...]


class Manifest(BaseModel, frozen=True):
    format: Literal[1] = 1
    precision: Precision = "fp32"
    inputs: dict[str, Shape]
    outputs: tuple[str, ...]
    wide: tuple[str, ...]
    """The weights of the projections that outgrow fp16."""
    probes: tuple[str, ...] = ()
    """Further outputs, which an INT8 graph has until it is calibrated."""
    weight_bytes: int = 0
    digest: str = ""


class Files:
    def __init__(self, folder: Path, name: str) -> None:
        self.manifest = folder / f"{name}.json"
        self.onnx = folder / f"{name}.onnx"
        self.weights = folder / f"{name}.weights"
        self.reference = folder / f"{name}.reference.safetensors"


class Graph:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name, self.files = folder, name, Files(folder, name)
        for path in vars(self.files).values():
            if not path.is_file():
                raise ModelError(f"{path} is missing. Export the model again.")
        try:
            self.manifest = Manifest.model_validate_json(self.files.manifest.read_bytes())
        except ValidationError as error:
            raise ModelError(
                f"{self.files.manifest} is damaged, or from another version of MUTE. "
                "Export the model again."
            ) from error
        self.precision, self.digest = self.manifest.precision, self.manifest.digest
        self.inputs, self.outputs = self.manifest.inputs, self.manifest.outputs
        self.weight_bytes = self.manifest.weight_bytes
        self.needs_calibration = bool(self.manifest.probes)
        self._fitting: set[tuple[Sequence[int], ...]] = set()

    def __str__(self) -> str:
        return f"the {self.precision} graph {self.files.onnx}"

    def reference(self) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Made-up inputs, and the outputs that torch gave for them in fp32."""
        try:
            saved = load_file(self.files.reference)
            return tuple(saved[n] for n in self.inputs), tuple(saved[n] for n in self.outputs)
        except (SafetensorError, KeyError) as error:
            raise ModelError(
                f"{self.files.reference} is damaged. Export the model again."
            ) from error

    def check_shapes(self, inputs: Sequence[Tensor]) -> None:
        """Refuse what TensorRT would refuse, so that every engine takes the same inputs."""
        shapes = tuple(each.shape for each in inputs)
        if shapes in self._fitting:
            return
        if not _fit(shapes, list(self.inputs.values())):
            wanted = ", ".join(_describe(shape) for shape in self.inputs.values())
            raise ModelError(
                f"{self.name} was given {', '.join(_describe(shape) for shape in shapes)}, and was "
                f"exported for {wanted}. Use a smaller batch or a shorter prompt, or export again."
            )
        self._fitting.add(shapes)


def _fit(shapes: Sequence[Sequence[int]], wanted: Sequence[Shape]) -> bool:
    if [len(shape) for shape in shapes] != [len(shape) for shape in wanted]:
        return False
    lengths: dict[str, int] = {}
    return all(
        axis.least <= length <= axis.most and lengths.setdefault(axis.name, length) == length
        if isinstance(axis, Axis)
        else length == axis
        for shape, axes in zip(shapes, wanted, strict=True)
        for length, axis in zip(shape, axes, strict=True)
    )


def _describe(shape: Sequence[int | Axis]) -> str:
    axes = (f"{a.name} {a.least} to {a.most}" if isinstance(a, Axis) else str(a) for a in shape)
    return f"[{' × '.join(axes)}]"
