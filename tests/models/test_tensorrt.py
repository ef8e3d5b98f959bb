"""The builder against TensorRT-RTX. The cache and the runtime against a stand-in."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import onnx
import onnxruntime
import pytest
import torch
from fake_tensorrt import STREAM, FakeTensorRt
from rtx import build_with_rtx
from toy_parts import LARGEST_MATRIX, WIDTH, copied, inputs, open_engine, toy_graphs  # noqa: F401

from models.engines import loading
from models.engines.fallback import Fallback, tensorrt_or_fallback
from models.engines.loading import TOLERANCE, reference_error
from models.engines.replay import Recordable
from models.engines.tensorrt_builder import LEAST_WORKSPACE
from models.engines.tensorrt_plans import build, plan_file, write_plans
from models.engines.tensorrt_runtime import TensorRtEngine
from models.errors import ModelError
from models.graphs import stages


@pytest.fixture
def in_three(monkeypatch):
    monkeypatch.setattr(stages, "STAGE_WEIGHTS", LARGEST_MATRIX)


def cached_engine(trt, graph, plans):
    engine = tensorrt_or_fallback(trt, {"toy": graph}, "cpu", plans)["toy"]
    assert isinstance(engine, TensorRtEngine)
    return engine


def three_parts(graphs):
    return {precision: graphs[precision] for precision in ("fp32", "fp16", "int8")}


@pytest.fixture
def trt(monkeypatch):
    return FakeTensorRt(monkeypatch)


def kept(folder):
    return sorted(path for path in folder.iterdir() if path.suffix != ".lock")


@pytest.mark.parametrize("precision", TOLERANCE)
def test_rtx_builds_every_precision_in_stages(graphs, precision, in_three):
    assert build_with_rtx(graphs[precision]) > graphs[precision].weight_bytes


def test_the_parser_names_an_operator_that_it_lacks(graphs, tmp_path):
    graph = copied(graphs["fp32"], tmp_path)
    model = onnx.load(graph.files.onnx, load_external_data=False)
    next(node for node in model.graph.node if node.op_type == "Softmax").op_type = "Det"
    graph.files.onnx.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=r"(?s)could not parse.*Det"):
        build_with_rtx(graph)


def test_the_builder_gives_its_reason(graphs, tmp_path):
    graph = copied(graphs["fp32"], tmp_path)
    graph.inputs["input_0"] = (*graph.inputs["input_0"][:2], WIDTH + 1)
    with pytest.raises(ModelError, match=r"(?s)could not build.*input_0"):
        build_with_rtx(graph)


def test_the_profile_is_the_axes_and_fp32_is_not_tf32(trt, graphs, tmp_path):
    cached_engine(trt, graphs["fp16"], tmp_path)
    assert trt.profile["input_0"] == ((1, 1, WIDTH), (1, 6, WIDTH), (4, 12, WIDTH))
    assert not trt.cleared
    cached_engine(trt, graphs["fp32"], tmp_path)
    assert trt.cleared == [trt.BuilderFlag.TF32]


def test_the_workspace_is_limited_but_holds_the_largest_tensors(trt, graphs, tmp_path):
    cached_engine(trt, graphs["fp32"], tmp_path / "short")
    assert trt.limits == {trt.MemoryPoolType.WORKSPACE: LEAST_WORKSPACE}
    graph = copied(graphs["fp32"], tmp_path / "copy")
    for name, (batch, tokens, *rest) in graph.inputs.items():
        graph.inputs[name] = batch, tokens._replace(most=10_000), *rest
    cached_engine(trt, graph, tmp_path / "long")
    scores = 4 * batch.most * 10_000**2
    assert 4 * scores < trt.limits[trt.MemoryPoolType.WORKSPACE] < 8 * scores


def test_a_run_is_ordered_with_torchs_work_and_repeats_no_setting(trt, graphs, tmp_path, in_three):
    engine = cached_engine(trt, graphs["fp32"], tmp_path)
    for _ in range(3):
        trt.events.clear()
        engine(*inputs(4, 12))
    runs = [f"run on {STREAM}"] * 3
    assert trt.events == [f"{STREAM} waits for torch", *runs, f"torch waits for {STREAM}"]
    trt.failing = "run"
    with pytest.raises(ModelError, match="could not run"):
        engine(*inputs(4, 12))
    assert trt.events[-2:] == [runs[0], f"torch waits for {STREAM}"]


def test_all_stages_of_all_parts_share_one_scratch(trt, graphs, tmp_path, in_three):
    engines = tensorrt_or_fallback(trt, three_parts(graphs), "cpu", tmp_path)
    for engine in [*engines.values()] * 2:
        engine(*inputs(4, 12))
    assert (len(trt.contexts), len({each.scratch for each in trt.contexts})) == (9, 1)


def test_a_twin_shares_the_weights_and_nothing_that_changes(trt, graphs, tmp_path, in_three):
    engine, given = cached_engine(trt, graphs["fp32"], tmp_path), inputs(1, 5)
    assert isinstance(engine, Recordable)
    wanted, own = engine(*given), set(trt.contexts)
    twin = engine.twin()
    twin(*given)
    recorded = {each: (dict(each.shapes), each.scratch) for each in set(trt.contexts) - own}
    assert (len(trt.engines), len(recorded)) == (3, 3)
    engine(*inputs(4, 12))
    assert {each.scratch for each in own} != {scratch for _, scratch in recorded.values()}
    trt.events.clear()
    assert all(map(torch.equal, twin(*given), wanted))
    assert not {"shape", "scratch"} & set(trt.events)
    assert recorded == {each: (each.shapes, each.scratch) for each in recorded}


def test_nothing_is_loaded_during_a_build(trt, graphs, tmp_path, in_three):
    parts = three_parts(graphs)
    tensorrt_or_fallback(trt, parts, "cpu", tmp_path)
    with ZipFile(last := plan_file(trt, parts["int8"], tmp_path)) as archive:
        index = json.loads(archive.read("stages.json"))
    assert {name for stage in index for name in stage["outputs"]} > set(parts["int8"].outputs)
    last.write_bytes(b"found to be damaged once the others are loaded")
    assert list(tensorrt_or_fallback(trt, parts, "cpu", tmp_path)) == list(parts)
    assert trt.loaded_at_builds == [0] * (9 + 3)


def test_plans_are_cached_by_graph_gpu_and_version(trt, graphs, tmp_path):
    def builds_and_plans(precision):
        for _ in range(2):
            cached_engine(trt, graphs[precision], tmp_path)
        return trt.builds, len(kept(tmp_path))

    assert builds_and_plans("fp32") == (1, 1)
    assert builds_and_plans("fp16") == (2, 2)
    trt.gpu = "NVIDIA Thor"
    assert builds_and_plans("fp16") == (3, 3)
    trt.__version__ = "11.0.0"
    assert builds_and_plans("fp16") == (4, 3)


def test_agents_that_start_together_build_once(trt, graphs, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: cached_engine(trt, graphs["fp32"], tmp_path), range(3)))
    assert trt.builds == 1


def released(content):
    """A plan, and then its CRC-32."""
    return content[100:-200] + zlib.crc32(content[100:-200]).to_bytes(4, "little")


def flipped(at):
    return lambda content: content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda c: c[:-9], lambda c: c[::-1], flipped(9000), released, None]
)
def test_a_bad_plan_in_the_cache_is_rebuilt(trt, graphs, tmp_path, damage):
    cached_engine(trt, graphs["fp32"], tmp_path)
    (plan,) = kept(tmp_path)
    sound = plan.read_bytes()
    if damage:
        plan.write_bytes(damage(sound))
    else:
        trt.gain = 1.5
        write_plans(trt, graphs["fp32"], plan)
    trt.gain, before = 1.0, trt.builds
    (tmp_path / "plan.draft").write_bytes(b"left by a build that was killed")
    engine = cached_engine(trt, graphs["fp32"], tmp_path)
    assert reference_error(engine, graphs["fp32"], "cpu") < 1e-5
    assert (trt.builds - before, kept(tmp_path), plan.read_bytes()) == (1, [plan], sound)


def test_a_damaged_graph_is_named(trt, graphs, tmp_path):
    graph = copied(graphs["fp32"], tmp_path / "copy")
    whole = graph.files.onnx.read_bytes()
    for content in whole[:100], b"":
        graph.files.onnx.write_bytes(content)
        with pytest.raises(ModelError, match=r"is damaged\. Export the model again"):
            cached_engine(trt, graph, tmp_path / "plans")


@pytest.mark.parametrize("gain", [1.1, float("nan")])
def test_a_plan_that_misses_the_reference_is_not_kept(trt, graphs, tmp_path, gain):
    trt.gain = gain
    with pytest.raises(ModelError, match="does not reproduce"):
        build(trt, graphs["fp32"], "cpu", tmp_path)
    assert not kept(tmp_path)


@pytest.mark.parametrize("call", ["build", "load", "context", "run"])
def test_a_failure_carries_what_tensorrt_logged(trt, graphs, tmp_path, call):
    trt.failing = call
    with pytest.raises(ModelError, match=f"out of memory in {call}"):
        cached_engine(trt, graphs["fp32"], tmp_path)
    assert not kept(tmp_path)


def test_a_cache_that_cannot_be_written_is_named(trt, graphs, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match="Cannot keep TensorRT's engines in"):
        cached_engine(trt, graphs["fp32"], tmp_path / "file" / "plans")


def test_a_part_that_tensorrt_gets_wrong_falls_back(trt, graphs, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(loading, "require", lambda *_: None)
    monkeypatch.setattr(loading, "installed", lambda: trt)
    graph, trt.gain = graphs["fp32"], 1.1
    for _ in range(2):
        caplog.clear()
        engine = open_engine(graph, "tensorrt", "cpu", tmp_path)
        assert reference_error(engine, graph, "cpu") < 1e-5
        assert "TensorRT 10.3.0 does not reproduce the reference for toy, so ONNX" in caplog.text
    assert trt.builds == 1
    trt.gain, trt.__version__ = 1.0, "10.16.0"
    assert not isinstance(open_engine(graph, "tensorrt", "cpu", tmp_path), Fallback)


def test_without_a_cuda_provider_the_fallback_runs_on_the_cpu(graphs, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    engine = Fallback(graphs["fp16"], "cuda")
    assert engine.runs_on == "ONNX Runtime on the CPU"
    engine._device = "meta"  # Stands for the GPU, as a device other than the CPU.
    assert {each.device.type for each in engine(*inputs(2, 5))} == {"meta"}
    with pytest.raises(ModelError, match="cannot run bf16 on the CPU"):
        Fallback(graphs["bf16"], "cuda")


def test_neither_a_damaged_export_nor_a_failed_build_falls_back(trt, graphs, tmp_path):
    graph, plans = copied(graphs["fp32"], tmp_path / "copy"), tmp_path / "plans"
    graph.files.weights.write_bytes(bytes(graph.files.weights.stat().st_size))
    with pytest.raises(ModelError, match=r"cannot stand in.*Export the model again"):
        cached_engine(trt, graph, plans)
    trt.failing = "build"
    with pytest.raises(ModelError, match="out of memory in build"):
        cached_engine(trt, graphs["fp32"], plans)
    assert not kept(plans)
