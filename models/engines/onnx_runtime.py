"""An exported part, run by ONNX Runtime on the CPU."""

from pathlib import Path

import onnxruntime
import torch


class OnnxRuntimeEngine:
    def __init__(self, graph: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self._session = onnxruntime.InferenceSession(
            str(graph), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [entry.name for entry in self._session.get_inputs()]

    def __call__(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        feed = {name: value.numpy() for name, value in zip(self._inputs, inputs, strict=True)}
        return tuple(torch.from_numpy(output) for output in self._session.run(None, feed))
