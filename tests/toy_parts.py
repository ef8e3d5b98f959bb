"""A part as small as can be that has what the real ones have, and their troubles too."""

import shutil
from functools import cache

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from models.engines.loading import open_engines
from models.engines.onnx_runtime import OnnxRuntimeEngine
from models.graphs.export import convert, export
from models.graphs.graph import Graph
from models.graphs.int8 import Calibration
from models.graphs.part import Axis, FrozenPart

WIDTH = 32
LARGEST_MATRIX = 4 * WIDTH**2
"""With stages of this many weights, the part has three."""
BATCH, TOKENS = Axis("batch", 1, 1, 4), Axis("tokens", 1, 6, 12)
ALLOWED = {"fp32": 2.5e-4, "fp16": 5e-3, "bf16": 0.02, "int8": 0.0625}
"""The error of so shallow a part. Acceptance has to allow more."""


class Block(nn.Module):
    """One channel into `qkv` is loud, and what goes into `down` and `out` overflows fp16."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)
        self.register_buffer("out", torch.randn(WIDTH, WIDTH) / WIDTH**0.5)
        self.register_buffer("gain", torch.ones(WIDTH))
        self.gain[3] = 300
        self.qkv.weight.data[:, 3] /= 300

    def forward(self, hidden, present):
        query, key, value = self.qkv(F.rms_norm(hidden, [WIDTH], self.gain))[:, None].chunk(3, -1)
        mask = (torch.cat([present, present], 1)[:, None, None, -hidden.shape[1] :] - 1) * 1e4
        mixed = F.scaled_dot_product_attention(query, key, value, mask).flatten(0, 2)
        added = torch.addmm(hidden.flatten(0, 1), mixed * 1e6, self.out.t()).view_as(hidden)
        # This grows with the square of the input, so the example does not show it overflowing.
        return added, self.down(self.up(hidden).square()), torch.stack([key, value], dim=1)


def inputs(batch, tokens, seed=0):
    generator = torch.Generator().manual_seed(seed)
    present = torch.ones(batch, tokens)
    present[0, 1:2] = 0
    return torch.randn(batch, tokens, WIDTH, generator=generator), present


def toy_part():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = Block().requires_grad_(False)
    return FrozenPart("toy", module, inputs(2, 5), [{0: BATCH, 1: TOKENS}] * 2, wide=r"down\.")


@cache
def _graphs(folder):
    fp32 = export(toy_part(), folder / "fp32", "fp32")
    made = {each: convert(fp32, folder / each, each) for each in ("fp16", "bf16", "int8")}
    calibration = Calibration({"toy": made["int8"]}, "cpu")
    calibration.engines["toy"](*inputs(4, 12, seed=1))
    quantised = calibration.quantise(folder / "calibrated")["toy"]
    return made | {"fp32": fp32, "uncalibrated": made["int8"], "int8": quantised}


@pytest.fixture(name="graphs")
def toy_graphs(tmp_path_factory):
    """By precision. The part is traced once for all tests, which must not change the files."""
    return _graphs(tmp_path_factory.getbasetemp() / "toy-graphs")


def copied(graph, folder):
    """One that a test may change."""
    shutil.copytree(graph.folder, folder, dirs_exist_ok=True)
    return Graph(folder, graph.name)


def error(outputs, expected):
    pairs = zip(outputs, expected, strict=True)
    return float(torch.stack([(a.cpu() - b).norm() / b.norm() for a, b in pairs]).max())


def chain_error(graph, stages):
    """Of the stages, run in turn by ONNX Runtime, against the whole graph."""
    given = graph.reference()[0]
    values = {name: each.numpy() for name, each in zip(graph.inputs, given, strict=True)}
    for stage in stages:
        model = onnx.load_from_string(stage.model.SerializeToString())
        onnx.load_external_data_for_model(model, str(graph.folder))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        outputs = session.run(stage.outputs, {name: values[name] for name in stage.inputs})
        values |= zip(stage.outputs, outputs, strict=True)
    outputs = [torch.from_numpy(values[name]) for name in graph.outputs]
    return error(outputs, OnnxRuntimeEngine(graph, "cpu")(*given))


def open_engine(graph, engine, device, plans):
    return open_engines({graph.name: graph}, engine, device, plans)[graph.name]
