"""A plan, run by TensorRT on torch's own tensors, so that nothing leaves the GPU."""

import torch
from torch import Tensor

from models.engines import Device
from models.engines.tensorrt_api import Bindings, log_of
from models.errors import ModelError
from models.graphs.graph import Graph

_ALIGNMENT = 256


class TensorRtEngine:
    def __init__(self, trt: Bindings, graph: Graph, plan: memoryview, device: Device) -> None:
        self._graph, self._device, self._log = graph, device, log_of(trt)
        # On the default stream, TensorRT would synchronise the whole device.
        self._stream = torch.cuda.Stream()
        self._runtime = trt.Runtime(self._log.logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise self._failure("load")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise self._failure("find working memory for")

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        graph, context = self._graph, self._context
        graph.check_shapes(inputs)
        tensors = dict(zip(graph.inputs, map(self._addressable, inputs), strict=True))
        if not all(context.set_input_shape(n, tuple(each.shape)) for n, each in tensors.items()):
            raise self._failure("shape the inputs of")
        for name in graph.outputs:
            shape = context.get_tensor_shape(name)
            lengths = [shape[axis] for axis in range(len(shape))]
            tensors[name] = torch.empty(lengths, dtype=torch.float32, device=self._device)
        bound = all(context.set_tensor_address(n, each.data_ptr()) for n, each in tensors.items())
        self._stream.wait_stream(torch.cuda.current_stream())
        if not (bound and context.execute_async_v3(self._stream.cuda_stream)):
            raise self._failure("run")
        self._stream.synchronize()
        return tuple(tensors[name] for name in graph.outputs)

    def _addressable(self, tensor: Tensor) -> Tensor:
        tensor = tensor.detach().to(self._device, torch.float32).contiguous()
        return tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor

    def _failure(self, verb: str) -> ModelError:
        advice = "If memory ran out, stop other programs or use a narrower precision."
        return self._log.failure(f"{verb} the engine for {self._graph}", advice)
