"""A stand-in for TensorRT and a GPU. Its plans name a graph, which ONNX Runtime then runs.

It reads and writes tensors by address, as TensorRT does, so a mistake in layout shows.
"""

import ctypes
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import tensorrt_rtx
import torch

STREAM = 7


class FakeTensorRt:
    ILogger, BuilderFlag, Dims = tensorrt_rtx.ILogger, tensorrt_rtx.BuilderFlag, tuple
    NetworkDefinitionCreationFlag = tensorrt_rtx.NetworkDefinitionCreationFlag

    def __init__(self, monkeypatch):
        self.__version__, self.gpu = "10.3.0", "Orin"
        self.builds, self.events, self.profile, self.cleared = 0, [], {}, []
        self.gain = 1.0
        """What the engines built from now on multiply their outputs by."""
        self.failing = None
        """The name of the call that fails."""
        stream = SimpleNamespace(
            cuda_stream=STREAM,
            wait_stream=lambda other: self.events.append(f"wait for {other}"),
            synchronize=lambda: self.events.append("synchronise"),
        )
        monkeypatch.setattr(torch.cuda, "Stream", lambda: stream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: "torch")
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: self.gpu)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 7))

    def fails(self, call):
        if self.failing == call:
            self.logger.log(self.ILogger.Severity.ERROR, f"out of memory in {call}")
        return self.failing == call

    def Builder(self, logger):
        self.logger = logger
        config = SimpleNamespace(add_optimization_profile=id, clear_flag=self.cleared.append)
        profile = SimpleNamespace(set_shape=lambda name, *dims: self.profile.update({name: dims}))
        return SimpleNamespace(
            create_network=lambda flags: SimpleNamespace(),
            create_optimization_profile=lambda: profile,
            create_builder_config=lambda: config,
            build_serialized_network=self._build,
        )

    def OnnxParser(self, network, logger):
        return SimpleNamespace(parse_from_file=lambda path: not setattr(network, "path", path))

    def Runtime(self, logger):
        return SimpleNamespace(deserialize_cuda_engine=self._load)

    def _build(self, network, config):
        self.builds += 1
        return None if self.fails("build") else f"{self.gain} {network.path}".encode()

    def _load(self, plan):
        gain, path = bytes(plan).decode().split(" ", 1)
        context = None if self.fails("context") else _Context(self, Path(path), float(gain))
        engine = SimpleNamespace(create_execution_context=lambda: context)
        return None if self.fails("load") else engine


class _Context:
    def __init__(self, trt, path, gain):
        self._trt, self._gain, self._shapes, self._addresses = trt, gain, {}, {}
        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self._outputs = [each.name for each in self._session.get_outputs()]

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return True

    def get_tensor_shape(self, name):
        feed = {each: np.ones(shape, np.float32) for each, shape in self._shapes.items()}
        return tensorrt_rtx.Dims(self._session.run([name], feed)[0].shape)

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        self._trt.events.append(f"run on {stream}")
        feed = {name: self._memory(name, shape) for name, shape in self._shapes.items()}
        for name, values in zip(self._outputs, self._session.run(None, feed), strict=True):
            self._memory(name, values.shape)[...] = values * self._gain
        return not self._trt.fails("run")

    def _memory(self, name, shape):
        start = ctypes.cast(self._addresses[name], ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(start, shape)
