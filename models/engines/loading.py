"""From a graph and the operator's choice of engine to an engine that has passed acceptance."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import torch

from models.engines import Device, Engine
from models.engines.acceptance import TOLERANCE, accepted, reference_error
from models.engines.fallback import tensorrt_or_fallback
from models.engines.tensorrt_api import installed
from models.errors import ModelError
from models.graphs.graph import Graph

__all__ = ["TOLERANCE", "open_engines", "reference_error", "require"]


def require(engine: Literal["tensorrt", "onnxruntime", "torch"], device: Device) -> str:
    """What would run the frozen parts here. Raises, with the fix, if it cannot."""
    if engine == "tensorrt" and device == "cpu":
        raise ModelError("TensorRT needs a GPU. Use the cuda device, or the onnxruntime engine.")
    if device == "cuda" and not torch.cuda.is_available():
        raise ModelError(
            f"torch {torch.__version__} sees no GPU. On a Jetson, install the torch that was built "
            "for its JetPack. To run without a GPU, choose the cpu device and onnxruntime."
        )
    place = "the CPU" if device == "cpu" else torch.cuda.get_device_name()
    if engine == "torch":
        return f"torch {torch.__version__} on {place}"
    if engine == "tensorrt":
        return f"TensorRT {installed().__version__} on {place}"
    import onnxruntime

    from models.engines.onnx_runtime import GET_CUDA, has_cuda

    if device == "cuda" and not has_cuda():
        raise ModelError(f"ONNX Runtime {onnxruntime.__version__} has no CUDA provider. {GET_CUDA}")
    return f"ONNX Runtime {onnxruntime.__version__} on {place}"


def open_engines(
    graphs: Mapping[str, Graph],
    engine: Literal["tensorrt", "onnxruntime"],
    device: Device,
    plans: Path,
) -> dict[str, Engine]:
    """They may share working memory, so call one at a time. `plans` caches TensorRT's builds."""
    require(engine, device)
    for graph in graphs.values():
        if graph.needs_calibration:
            raise ModelError(
                f"{graph.name} is not calibrated for int8. Run `mute-node model build`."
            )
    if engine == "tensorrt":
        return tensorrt_or_fallback(installed(), graphs, device, plans)
    from models.engines.onnx_runtime import OnnxRuntimeEngine

    return {
        name: accepted(OnnxRuntimeEngine(graph, device), graph, device)
        for name, graph in graphs.items()
    }
