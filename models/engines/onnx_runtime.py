"""An exported part, run by ONNX Runtime on the CPU or on the GPU."""

from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from models.engines import Device
from models.errors import ModelError
from models.graphs.graph import Graph

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
GET_CUDA = (
    "Install an onnxruntime-gpu that was built for this machine's CUDA in place of onnxruntime, "
    "or use the tensorrt engine."
)


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


class OnnxRuntimeEngine:
    def __init__(self, graph: Graph, device: Device) -> None:
        if device == "cpu" and graph.precision == "bf16":
            raise ModelError("ONNX Runtime cannot run bf16 on the CPU. Use fp32 or int8.")
        if device == "cuda" and not has_cuda():
            raise ModelError(f"This ONNX Runtime has no CUDA provider. {GET_CUDA}")
        self._graph, self._on_cpu = graph, device == "cpu"
        self._outputs = [*graph.outputs, *graph.manifest.probes]
        provider = _CPU if self._on_cpu else (_CUDA, _cuda_options(graph))
        try:
            self._session = onnxruntime.InferenceSession(
                str(graph.files.onnx), _options(), providers=[provider], enable_fallback=False
            )
        except Exception as error:  # Its errors have no base class of their own.
            raise ModelError(
                f"ONNX Runtime could not load {graph}: {error}\n"
                "If the files are damaged, export the model again."
            ) from error
        if device == "cuda" and _CUDA not in self._session.get_providers():
            raise ModelError(f"ONNX Runtime's CUDA provider did not load. {GET_CUDA}")

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        self._graph.check_shapes(inputs)
        if not self._on_cpu:
            return self._run_on_gpu([each.float().contiguous() for each in inputs])
        feed = dict(
            zip(self._graph.inputs, (each.numpy(force=True) for each in inputs), strict=True)
        )
        return tuple(map(torch.from_numpy, self._session.run(self._outputs, feed)))

    def _run_on_gpu(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        raise NotImplementedError


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    # A spinning thread takes a core from the head, and from other agents.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _cuda_options(graph: Graph) -> dict[str, str]:
    return {
        "device_id": str(torch.cuda.current_device()),
        "use_tf32": str(int(graph.precision != "fp32")),
        # The default doubles the arena each time, and a Jetson's memory is shared.
        "arena_extend_strategy": "kSameAsRequested",
    }
