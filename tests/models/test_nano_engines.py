"""Both nano backbones in every precision: built for TensorRT, and run by every engine."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from toy_parts import chain_error, open_engine

from calibration.bench.subjects import Subject
from calibration.gpu_check.agreement import ACTION_ERROR
from models.checkpoint import Source
from models.engines.fallback import tensorrt_or_fallback
from models.engines.loading import TOLERANCE
from models.exports import Export, cached_folder, ensure_export
from models.graphs import stages
from models.graphs.export import convert
from models.graphs.int8 import Calibration
from models.serving import Setup

pytestmark = pytest.mark.slow

needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no NVIDIA GPU"),
]
subject_of = cache(Subject.named)


@pytest.fixture(scope="module", params=["minivla-nano", "pi0-nano"])
def subject(request):
    return subject_of(request.param)


@pytest.fixture(scope="module", params=list(ACTION_ERROR))
def precision(request):
    return request.param


def exported_graphs(subject):
    name = subject.checkpoint.backbone.name
    exported = cached_folder(name, Source(), "fp32")
    ensure_export(exported, lambda: subject.checkpoint, name, "fp32", print)
    return Export(exported).graphs


@pytest.fixture(scope="module")
def graphs(subject, precision, tmp_path_factory):
    found, folder = exported_graphs(subject), tmp_path_factory.mktemp("graphs")
    if precision != "fp32":
        found = {part: convert(graph, folder, precision) for part, graph in found.items()}
    if precision != "int8":
        return found
    calibration, (seen, _) = Calibration(found, "cpu"), subject.scenes(16, seed=10**6)
    calibration.show(policy_on(subject, "cpu"), seen, subject.instruction)
    return calibration.quantise(tmp_path_factory.mktemp("calibrated"))


def setup_of(subject, device):
    return Setup(8, subject.action_dim, (subject.instruction, "go to the far pad"), device)


def policy_on(subject, device):
    return subject.checkpoint.backbone.policy(setup_of(subject, device))


def test_tensorrt_rtx_builds_every_part(graphs):
    pytest.importorskip("tensorrt_rtx", reason="TensorRT-RTX is for x86-64 only")
    from rtx import build_with_rtx

    for graph in graphs.values():
        assert build_with_rtx(graph) > graph.weight_bytes / 2


def test_each_part_in_stages_gives_the_whole_graphs_outputs(graphs, precision, monkeypatch):
    for graph in graphs.values():
        monkeypatch.setattr(stages, "STAGE_WEIGHTS", 20_000 if "vision" in graph.name else 30_000)
        cut = list(stages.stages(graph))
        assert len(cut) > 1
        assert max(each.weights for each in cut) <= stages.STAGE_WEIGHTS
        if precision != "bf16":
            assert chain_error(graph, cut) < TOLERANCE[precision] / 100


@pytest.mark.parametrize("precision", ["fp32"], indirect=True)
def test_a_policy_acts_the_same_through_tensorrts_stages(subject, graphs, monkeypatch, tmp_path):
    pytest.importorskip("tensorrt_rtx", reason="The stand-in takes its constants from TensorRT-RTX")
    from fake_tensorrt import FakeTensorRt

    monkeypatch.setattr(stages, "STAGE_WEIGHTS", 60_000)
    trt, policy = FakeTensorRt(monkeypatch), policy_on(subject, "cpu")
    policy.engines = tensorrt_or_fallback(trt, graphs, "cpu", tmp_path)
    assert len(trt.engines) == trt.builds > len(graphs)
    reference, seen = subject.checkpoint.reference_policy(policy.setup), subject.scenes(3, 0)[0]
    given = seen, [subject.instruction] * len(seen)
    ours, wanted = (p.act(*given, torch.Generator().manual_seed(0)) for p in (policy, reference))
    assert np.abs(ours - wanted).max() < ACTION_ERROR["fp32"]


@pytest.mark.parametrize(
    ("engine", "device"),
    [
        ("onnxruntime", "cpu"),
        pytest.param("onnxruntime", "cuda", marks=needs_gpu),
        pytest.param("tensorrt", "cuda", marks=needs_gpu),
    ],
)
def test_an_engine_acts_as_torch_does_under_one_adapter_after_another(
    subject, precision, graphs, engine, device, tmp_path
):
    if (precision, device) == ("bf16", "cpu"):
        pytest.skip("ONNX Runtime has no bf16 on the CPU")
    policy = policy_on(subject, device)
    policy.engines = {part: open_engine(g, engine, device, tmp_path) for part, g in graphs.items()}
    reference = subject.checkpoint.reference_policy(setup_of(subject, "cpu"))
    # More than an engine takes at once.
    seen, chunks = subject.scenes(130, seed=0)
    rng, blank = np.random.default_rng(0), policy.head.adapter()
    drawn = {name: rng.normal(0, 0.3, each.shape).astype("f") for name, each in blank.items()}

    def actions(which, adapter):
        which.head.load(adapter)
        return which.act(seen, [subject.instruction] * len(seen), torch.Generator().manual_seed(0))

    expected = [actions(reference, adapter) for adapter in (blank, drawn)]
    assert np.abs(np.subtract(*expected)).mean() > 2 * ACTION_ERROR["int8"]
    for adapter, wanted in zip((blank, drawn), expected, strict=True):
        assert np.abs(actions(policy, adapter) - wanted).mean() < ACTION_ERROR[precision]
    features = policy.encode(seen[:2], subject.instruction, chunks[:2])
    policy.step_loss(features, 0).sum().backward()
    on_the_way = [*features.values(), *(each.grad for each in policy.head.parameters.values())]
    assert {tensor.device.type for tensor in on_the_way} == {device}


def test_torch_does_no_arithmetic_in_a_chunk(subject, tmp_path):
    policy, graphs, called = policy_on(subject, "cpu"), exported_graphs(subject), set()
    policy.engines = {n: open_engine(g, "onnxruntime", "cpu", tmp_path) for n, g in graphs.items()}

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            called.add(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    policy.act(subject.scenes(1, seed=0)[0], [subject.instruction], torch.Generator())
    with Watch():
        policy.act(subject.scenes(1, seed=1)[0], [subject.instruction], torch.Generator())
    copies = {"lift_fresh", "detach", "to", "resolve_conj", "resolve_neg", "zeros", "randn", "cat"}
    assert "cat" in called
    assert called <= copies | {"slice", "expand", "unbind"}


def test_int8_engines_keep_no_trace_of_the_adapter_that_was_live(subject, tmp_path):
    probed = {n: convert(g, tmp_path, "int8") for n, g in exported_graphs(subject).items()}
    policy, rng = policy_on(subject, "cpu"), np.random.default_rng(0)

    def digests(folder, seed):
        calibration = Calibration(probed, "cpu", frames_only=True)
        calibration.show(policy, subject.scenes(4, seed)[0], subject.instruction)
        return {name: each.digest for name, each in calibration.quantise(tmp_path / folder).items()}

    blank = digests("blank", seed=0)
    policy.head.load({n: rng.normal(0, 0.3, t.shape) for n, t in policy.head.adapter().items()})
    assert digests("adapted", seed=0) == blank
    assert digests("other frames", seed=1)["head"] != blank["head"]


@pytest.mark.parametrize("rank", [1, 256])
def test_one_export_serves_an_adapter_of_any_rank(subject, rank, tmp_path):
    setup, graphs = replace(setup_of(subject, "cpu"), rank=rank), exported_graphs(subject)
    policy, rng = subject.checkpoint.backbone.policy(setup), np.random.default_rng(0)
    policy.engines = {n: open_engine(g, "onnxruntime", "cpu", tmp_path) for n, g in graphs.items()}
    reference, seen = subject.checkpoint.reference_policy(setup), subject.scenes(8, seed=0)[0]
    blank = policy.head.adapter()
    drawn = {name: rng.normal(0, 0.3 / rank**0.25, each.shape) for name, each in blank.items()}

    def actions(which, adapter):
        which.head.load(adapter)
        return which.act(seen, [subject.instruction] * len(seen), torch.Generator().manual_seed(0))

    assert np.abs(actions(policy, drawn) - actions(policy, blank)).max() > 0.1
    np.testing.assert_allclose(actions(policy, drawn), actions(reference, drawn), atol=1e-3)
