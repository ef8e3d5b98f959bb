import math
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
from toy_parts import open_engine, toy_graphs, toy_part  # noqa: F401

from models.engines.acceptance import accepted
from models.engines.loading import reference_error, require
from models.engines.onnx_runtime import OnnxRuntimeEngine
from models.errors import ModelError
from models.graphs.graph import Graph


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Orin")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [(lambda x: x * 1.01, 0.01), (lambda x: x * math.nan, math.inf), (lambda x: x[:1], math.inf)],
)
def test_one_wrong_output_rejects_an_engine(graphs, spoil, expected):
    def engine(*inputs):
        first, second, third = toy_part().module(*inputs)
        return first, spoil(second), third

    assert reference_error(engine, graphs["fp32"], "cpu") == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ModelError, match="does not reproduce the reference"):
        accepted(engine, graphs["fp32"], "cpu")


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights", lambda data: bytes(len(data)), "does not reproduce"),
        ("weights", lambda data: data[:2000], "could not load"),
        ("onnx", lambda data: data[:100], "could not load"),
        ("reference", lambda data: data[:100], "is damaged"),
        ("manifest", lambda data: data.replace(b'"format":1', b'"format":2'), "another version"),
        ("weights", None, "is missing"),
    ],
)
def test_a_damaged_export_is_refused(graphs, tmp_path, file, damage, message):
    folder = shutil.copytree(graphs["fp32"].folder, tmp_path / "copy")
    path = getattr(Graph(folder, "toy").files, file)
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(ModelError, match=f"(?si){message}.*export the model again"):
        open_engine(Graph(folder, "toy"), "onnxruntime", "cpu", tmp_path)


@pytest.mark.parametrize(
    ("graph", "engine", "device", "message"),
    [
        ("bf16", "onnxruntime", "cpu", "cannot run bf16 on the CPU"),
        ("uncalibrated", "onnxruntime", "cpu", "not calibrated"),
        ("fp32", "tensorrt", "cpu", "needs a GPU"),
        ("fp32", "tensorrt", "cuda", "sees no GPU"),
        ("fp32", "onnxruntime", "cuda", "sees no GPU"),
    ],
)
def test_what_cannot_run_is_refused(graphs, tmp_path, monkeypatch, graph, engine, device, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ModelError, match=message):
        open_engine(graphs[graph], engine, device, tmp_path)


def test_onnx_runtime_never_falls_back_to_the_cpu(graphs, gpu, monkeypatch):
    providers = ["CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    with pytest.raises(ModelError, match=r"no CUDA provider.*onnxruntime-gpu"):
        require("onnxruntime", "cuda")
    # Where CUDA's libraries are missing, it warns and makes a session on the CPU.
    providers.append("CUDAExecutionProvider")
    session = SimpleNamespace(get_providers=lambda: providers[:1])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: session)
    with pytest.raises(ModelError, match="CUDA provider did not load"):
        OnnxRuntimeEngine(graphs["fp32"], "cuda")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, "not installed"),
        (SimpleNamespace(), "not installed"),
        (SimpleNamespace(__version__="8.6.2"), "too old"),
        (SimpleNamespace(__version__="10.2.0"), "too old"),
        (SimpleNamespace(__version__="12.0.0"), "newer than"),
    ],
)
def test_an_unusable_tensorrt_is_named(gpu, monkeypatch, module, message):
    monkeypatch.setitem(sys.modules, "tensorrt", module)
    with pytest.raises(ModelError, match=message):
        require("tensorrt", "cuda")


def test_require_says_what_would_run(gpu, monkeypatch):
    assert require("onnxruntime", "cpu") == f"ONNX Runtime {onnxruntime.__version__} on the CPU"
    assert require("torch", "cuda") == f"torch {torch.__version__} on Orin"
    for version in ("10.3.0", "10.13.0.35", "11.0.0"):
        monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__=version))
        assert require("tensorrt", "cuda") == f"TensorRT {version} on Orin"


@pytest.mark.slow
def test_opening_an_engine_imports_no_export_tools(graphs):
    script = (
        "import sys, pathlib\n"
        "from models.engines.loading import Graph, open_engines\n"
        "toy = Graph(pathlib.Path(sys.argv[1]), 'toy')\n"
        "open_engines({'toy': toy}, 'onnxruntime', 'cpu', None)\n"
        "print(sorted({'onnx', 'onnx_ir', 'onnxscript'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, graphs["int8"].folder]
    assert subprocess.check_output(command, text=True).strip() == "[]"


@pytest.mark.parametrize("first", ["models.engines.loading", "edge_runtime.doctor.versions"])
def test_onnx_runtime_keeps_no_device_id_and_no_reports_to_send(tmp_path, first):
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    del variables["ORT_DISABLE_TELEMETRY"]
    command = [sys.executable, "-c", f"import {first}, onnxruntime"]
    subprocess.run(command, env=variables, check=True)
    assert list(tmp_path.iterdir()) == []
