"""A graph being rewritten. Weights go to disk one at a time, so memory holds only one."""

import hashlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from models.errors import ModelError
from models.graphs.graph import Files, Graph, Manifest

Array = NDArray[Any]

INLINE_BYTES = 1024
"""Smaller constants stay in the ONNX file, where shape inference can read them."""
_ALIGNMENT = 64


class Draft:
    def __init__(
        self, model: onnx.ModelProto, read: Callable[[TensorProto], Array], folder: Path, name: str
    ) -> None:
        """`read` gives the values of a weight that `model` keeps outside itself."""
        self.model, self._read, self._folder, self._name = model, read, folder, name
        self.files = Files(folder, name)
        self._old = {tensor.name: tensor for tensor in model.graph.initializer}
        self._new: dict[str, TensorProto] = {}
        self._nodes: list[NodeProto] = []
        self._hash = hashlib.sha256()
        self._series = f"r{len(model.graph.node)}"
        folder.mkdir(parents=True, exist_ok=True)
        self.files.manifest.unlink(missing_ok=True)
        self.files.weights.write_bytes(b"")

    @classmethod
    def of(cls, graph: Graph, folder: Path) -> "Draft":
        if folder.resolve() == graph.folder.resolve():
            raise ValueError(f"A rewrite of {graph} needs a folder of its own.")

        def read(tensor: TensorProto) -> Array:
            offset = next(int(e.value) for e in tensor.external_data if e.key == "offset")
            dtype, size = helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
            values = np.fromfile(graph.files.weights, dtype, size, offset=offset)
            if values.size != size:
                raise ModelError(f"{graph.files.weights} is cut short. Export the model again.")
            return values.reshape(tensor.dims)

        draft = cls(onnx.load(graph.files.onnx, load_external_data=False), read, folder, graph.name)
        draft.files.reference.write_bytes(graph.files.reference.read_bytes())
        return draft

    def is_matrix(self, name: str) -> bool:
        tensor = self._old.get(name)
        return tensor is not None and len(tensor.dims) == 2 and tensor.data_type == tensor.FLOAT

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._old[name].dims)

    def weight(self, name: str) -> Array:
        tensor = self._old[name]
        return self._read(tensor) if tensor.external_data else numpy_helper.to_array(tensor)

    def projections(self) -> Iterator[NodeProto]:
        """Each product with a matrix of weights, for the caller to replace. Other nodes stay."""
        for node in self.model.graph.node:
            if node.op_type == "MatMul" and self.is_matrix(node.input[1]):
                yield node
            else:
                self.keep(node)

    def keep(self, node: NodeProto) -> None:
        self._nodes.append(node)

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{self._series}_{operator}_{len(self._nodes)}"
        self.keep(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, values: Array, name: str = "") -> str:
        """Store `values`, unless a constant of this name is stored already."""
        name = name or f"{self._series}_constant_{len(self._new)}"
        if name not in self._new:
            self._new[name] = self._store(values, name)
        return name

    def _store(self, values: Array, name: str) -> TensorProto:
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = TensorProto(name=name, dims=values.shape, data_type=kind)
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        if values.nbytes < INLINE_BYTES:
            tensor.raw_data = bytes(data)
            return tensor
        with self.files.weights.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": self.files.weights.name, "offset": file.tell()}
            file.write(data)
        self._hash.update(data)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (place | {"length": values.nbytes}).items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor

    def finish(self, manifest: Manifest, spared_bytes: int = 0, **changes: Any) -> Graph:
        """Write what the outputs depend on. `spared_bytes` are weights that no engine will hold."""
        graph = onnx.GraphProto(name=self._name)
        graph.input.extend(self.model.graph.input)
        graph.output.extend(self.model.graph.output)
        needed, nodes = {output.name for output in graph.output}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        graph.node.extend(reversed(nodes))
        for name in self._old:
            if name in needed:
                self.constant(self.weight(name), name)
        graph.initializer.extend(tensor for name, tensor in self._new.items() if name in needed)
        graph.value_info.extend(each for each in self.model.graph.value_info if each.name in needed)
        model = helper.make_model(
            graph, ir_version=self.model.ir_version, opset_imports=self.model.opset_import
        )
        self.files.onnx.write_bytes(model.SerializeToString())

        size = sum(len(tensor.raw_data) for tensor in graph.initializer)
        size += self.files.weights.stat().st_size - spared_bytes
        manifest = manifest.model_copy(update=changes | {"weight_bytes": size, "digest": ""})
        self._hash.update(self.files.onnx.read_bytes() + manifest.model_dump_json().encode())
        manifest = manifest.model_copy(update={"digest": self._hash.hexdigest()})
        self.files.manifest.write_text(manifest.model_dump_json() + "\n")
        return Graph(self._folder, self._name)
