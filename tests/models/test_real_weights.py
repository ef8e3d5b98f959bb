"""Pretrained weights through export, each precision and acceptance, and then on LIBERO's frames.

It prints the figures of docs/results.md, from which acceptance's tolerances come.
"""

import shutil
from types import SimpleNamespace

import pytest
import torch
from gpu_arithmetic import rounding_engine
from graph_faults import IN_EVERY_LAYER, IN_ONE_LAYER, with_fault
from real_parts import REAL, libero_frames
from toy_parts import error, open_engine

from models.engines.acceptance import TOLERANCE, Inaccurate, accepted, reference_error
from models.engines.onnx_runtime import OnnxRuntimeEngine
from models.graphs import int8
from models.graphs.export import convert, export

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("real-weights")]

IN_CI = "dinov2-small"
ROOM = 1.4
"""An engine that is right stays below its tolerance by at least this factor."""


@pytest.fixture(
    scope="module",
    params=[pytest.param(n, marks=() if n == IN_CI else pytest.mark.real_weights) for n in REAL],
)
def real(request, tmp_path_factory):
    """Its INT8 graph is that of a node with no data yet."""
    subject, folder = REAL[request.param](), tmp_path_factory.mktemp("real")
    name, graphs = subject.part.name, {"fp32": export(subject.part, folder / "fp32", "fp32")}
    for each in "fp16", "bf16", "int8":
        graphs[each] = convert(graphs["fp32"], folder / each, each)
    probed = {name: graphs["int8"]}
    graphs["int8"] = int8.Calibration(probed, "cpu").quantise(folder / "no-data")[name]
    yield SimpleNamespace(
        name=request.param, graphs=graphs, probed=probed, folder=folder, **subject._asdict()
    )
    shutil.rmtree(folder)


def once(engine, graph):
    """It gives the reference's outputs again without computing them again."""
    outputs = engine(*graph.reference()[0])
    return lambda *_: outputs


def calibrated(real):
    calibration, name = int8.Calibration(real.probed, "cpu"), real.part.name
    for frames in libero_frames(0, seed=101):
        calibration.engines[name](*real.inputs(frames))
    return calibration.quantise(real.folder / "calibrated")[name]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_node_on_the_cpu_accepts_it(real, precision):
    graph = real.graphs[precision]
    found = reference_error(open_engine(graph, "onnxruntime", "cpu", real.folder), graph, "cpu")
    print(f"\n{real.name}, {precision} on the CPU with no data: {found:.2g}")
    assert ROOM * found < TOLERANCE[precision]


@pytest.mark.real_weights
@pytest.mark.libero
@pytest.mark.parametrize("kind", ["fp32 cpu", "fp16 gpu", "bf16 gpu", "int8 gpu", "int8 cpu"])
def test_it_is_accepted_and_is_as_near_on_frames_of_another_task(real, kind, monkeypatch):
    precision, rounding = kind.split()
    if rounding == "gpu":
        monkeypatch.setattr(int8, "_X86_LEVELS", int8._LEVELS)
    graph = calibrated(real) if precision == "int8" else real.graphs[precision]
    engine = rounding_engine(graph) if rounding == "gpu" else OnnxRuntimeEngine(graph, "cpu")
    made_up = reference_error(accepted(once(engine, graph), graph, "cpu"), graph, "cpu")
    with torch.no_grad():
        shown = real.inputs(libero_frames(1, seed=102)[1])
        wanted = real.truth(*shown)
    on_frames = error(engine(*shown)[-len(wanted) :], wanted)
    print(f"\n{real.name}, {kind}: {made_up:.2g} on made-up inputs, {on_frames:.2g} on frames")
    assert ROOM * max(made_up, on_frames) < TOLERANCE[precision]


@pytest.mark.parametrize("fault", IN_EVERY_LAYER + IN_ONE_LAYER)
def test_a_wrong_engine_is_refused(real, fault):
    """A fault in one layer can hide in INT8's rounding, but in no other precision's."""
    precision = "int8" if fault in IN_EVERY_LAYER else "fp16"
    graph = with_fault(real.graphs[precision], fault)
    engine = once(OnnxRuntimeEngine(graph, "cpu"), graph)
    found = reference_error(engine, graph, "cpu")
    print(f"\n{real.name}, {precision}, {fault.__name__}: {found:.2g}")
    with pytest.raises(Inaccurate, match="are off by"):
        accepted(engine, graph, "cpu")
    assert found > 2 * TOLERANCE["bf16"]
