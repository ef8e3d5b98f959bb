"""fp16 and bf16: projections multiply in 16 bits, and everything between them stays fp32."""

from pathlib import Path
from typing import Literal

import numpy as np
from onnx import TensorProto, helper

from models.graphs.draft import Draft
from models.graphs.graph import Graph

_TYPES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
_FP16_ROOM = 2.0**15
_SMALLEST_PEAK = 1e-12


def to_half(graph: Graph, folder: Path, precision: Literal["fp16", "bf16"]) -> Graph:
    draft, half = Draft.of(graph, folder), _TYPES[precision]
    for node in draft.projections():
        (tokens, name), weight, peaks = node.input, draft.weight(node.input[1]), ""
        if precision == "fp16" and name in graph.manifest.wide:
            # With tokens in [−1, 1], no sum can pass the largest L1 norm of a column of weights.
            excess = max(1.0, float(np.abs(weight).sum(axis=0).max()) / _FP16_ROOM)
            peaks = token_peaks(draft, tokens)
            tokens = draft.add("Div", tokens, peaks)
            if excess > 1:
                weight = weight / np.float32(excess)
                peaks = draft.add("Mul", peaks, draft.constant(np.array(excess, np.float32)))
        narrow = weight.astype(helper.tensor_dtype_to_np_dtype(half))
        stored = draft.constant(narrow, f"{name}.{precision}")
        product = draft.add("MatMul", draft.add("Cast", tokens, to=half), stored)
        if peaks:
            product = draft.add("Cast", product, to=TensorProto.FLOAT)
            draft.add("Mul", product, peaks, output=node.output[0])
        else:
            draft.add("Cast", product, to=TensorProto.FLOAT, output=node.output[0])
    return draft.finish(graph.manifest, precision=precision)


def token_peaks(draft: Draft, tokens: str) -> str:
    """The largest magnitude in each token, which is never zero."""
    last = draft.constant(np.array([-1], np.int64), "last_axis")
    floor = draft.constant(np.array(_SMALLEST_PEAK, np.float32), "smallest_peak")
    return draft.add("Max", draft.add("ReduceMax", draft.add("Abs", tokens), last), floor)
