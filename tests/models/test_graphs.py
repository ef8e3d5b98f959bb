from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from toy_parts import (  # noqa: F401
    ALLOWED,
    BATCH,
    TOKENS,
    WIDTH,
    copied,
    error,
    inputs,
    open_engine,
    toy_graphs,
    toy_part,
)

from models.errors import ModelError
from models.graphs import export as exporting
from models.graphs import int8
from models.graphs.export import convert, export
from models.graphs.graph import Graph
from models.graphs.int8 import Calibration


def in_true_types(graph, given):
    """ONNX's own evaluator really rounds to 16 bits. ONNX Runtime's CPU provider may not."""
    feed = {name: each.numpy() for name, each in zip(graph.inputs, given, strict=True)}
    with np.errstate(all="ignore"):
        outputs = ReferenceEvaluator(onnx.load(graph.files.onnx)).run(None, feed)
    return [torch.tensor(each) for each in outputs]


def calibrated(graphs, folder, *batches, frames_only=False):
    calibration = Calibration({"toy": graphs["uncalibrated"]}, "cpu", frames_only)
    for batch in batches:
        calibration.engines["toy"](*batch)
    return calibration.quantise(folder)["toy"]


def test_every_precision_is_valid_onnx_with_float32_ends(graphs):
    for graph in graphs.values():
        onnx.checker.check_model(graph.files.onnx, full_check=True)
        model = onnx.load(graph.files.onnx).graph
        ends = [*model.input, *model.output]
        assert {each.type.tensor_type.elem_type for each in ends} == {onnx.TensorProto.FLOAT}
        assert list(graph.inputs.values()) == [(BATCH, TOKENS, WIDTH), (BATCH, TOKENS)]
        assert b"toy_parts" not in graph.files.onnx.read_bytes(), "it holds local paths"
    assert len({graph.digest for graph in graphs.values()}) == len(graphs)


def test_each_weight_is_held_once_at_its_precision(graphs):
    count = sum(each.numel() for each in toy_part().module.state_dict().values())
    for name, width in {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1, "uncalibrated": 1}.items():
        assert 0 <= graphs[name].weight_bytes - width * count < 3000


def test_export_is_a_trace_and_a_conversion_that_leaves_no_scratch(graphs, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "trace", lambda _, at: copied(graphs["fp32"], at))
    graph = export(toy_part(), tmp_path / "new", "bf16")
    assert graph.digest == graphs["bf16"].digest
    assert set(graph.folder.iterdir()) == set(vars(graph.files).values())


def test_a_broken_checkpoint_is_not_exported(tmp_path):
    part = toy_part()
    part.module.up.weight[0, 0] = torch.nan
    with pytest.raises(ModelError, match="toy gives non-finite outputs"):
        export(part, tmp_path, "fp32")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("loudness", [0, 1, 1000])
def test_projections_that_overflow_fp16_survive(graphs, precision, loudness):
    hidden, present = inputs(2, 5)
    hidden[:, 0] *= loudness
    outputs = in_true_types(graphs[precision], (hidden, present))
    assert 1e-5 < error(outputs, toy_part().module(hidden, present)) < ALLOWED[precision]


def test_they_do_overflow_unless_they_are_wide(graphs, tmp_path):
    named, measured = "down.weight.transposed", "out.transposed"
    assert graphs["fp32"].manifest.wide == (named, measured)
    plain = Graph(graphs["fp32"].folder, "toy")
    plain.manifest = plain.manifest.model_copy(update={"wide": ()})
    hidden, present = inputs(2, 5)
    outputs = in_true_types(convert(plain, tmp_path, "fp16"), (hidden * 1000, present))
    assert [bool(each.isfinite().all()) for each in outputs] == [False, False, True]


def test_weights_too_large_for_fp16_survive(graphs, tmp_path):
    graph = copied(graphs["fp32"], tmp_path / "fp32")
    part = toy_part()
    old = part.module.out.T.contiguous().numpy().tobytes()
    new = part.module.out.mul_(1e6).T.contiguous().numpy().tobytes()
    graph.files.weights.write_bytes(graph.files.weights.read_bytes().replace(old, new))
    outputs = in_true_types(convert(graph, tmp_path / "fp16", "fp16"), part.example)
    assert error(outputs, part.module(*part.example)) < 1e-3


def test_int8_runs_on_integer_kernels(graphs, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(graphs["int8"].files.onnx, options, ["CPUExecutionProvider"])
    optimised = onnx.load(tmp_path / "optimised.onnx", load_external_data=False)
    operators = Counter(node.op_type for node in optimised.graph.node)
    assert (operators["MatMulIntegerToFloat"], operators["DequantizeLinear"]) == (4, 0)


def test_int8_bears_loud_channels_and_tokens_louder_than_any_seen(graphs, tmp_path, monkeypatch):
    hidden, present = inputs(2, 5, seed=5)
    hidden[:, 0] *= 1000

    def quiet_tokens_error(graph):
        outputs = open_engine(graph, "onnxruntime", "cpu", tmp_path)(hidden, present)
        expected = toy_part().module(hidden, present)
        return error([each[..., 1:, :] for each in outputs], [e[..., 1:, :] for e in expected])

    assert quiet_tokens_error(graphs["int8"]) < 0.05
    monkeypatch.setattr(int8, "_balance", lambda peaks, _: np.ones_like(peaks))
    with pytest.raises(ModelError, match="does not reproduce"):
        quiet_tokens_error(calibrated(graphs, tmp_path, inputs(4, 12, seed=1)))


def test_calibration_uses_every_batch_and_writes_only_its_folder(graphs, tmp_path):
    source = graphs["uncalibrated"].folder
    before = {path: path.read_bytes() for path in source.iterdir()}
    a, b = inputs(2, 5, seed=1), inputs(3, 4, seed=2)
    orders = [(a, b), (b, a), (a,), (b,)]
    digests = [calibrated(graphs, tmp_path / str(i), *o).digest for i, o in enumerate(orders)]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3
    assert {path: path.read_bytes() for path in source.iterdir()} == before


def test_calibration_gives_fp32_outputs_with_one_part_resident(graphs):
    calibration = Calibration(dict.fromkeys("ab", graphs["uncalibrated"]), "cpu")
    for name in "aba":
        outputs = calibration.engines[name](*inputs(2, 3))
        assert error(outputs, toy_part().module(*inputs(2, 3))) < 1e-5
        assert list(calibration._resident) == [name]


def test_int8_is_accepted_though_frames_leave_asleep_what_the_reference_wakes(graphs, tmp_path):
    hidden, present = inputs(4, 12, seed=1)
    frames = hidden * (torch.arange(hidden.shape[2]) != 3), present
    alone = calibrated(graphs, tmp_path / "alone", frames, frames_only=True)
    with pytest.raises(ModelError, match="does not reproduce"):
        open_engine(alone, "onnxruntime", "cpu", tmp_path)
    open_engine(calibrated(graphs, tmp_path / "both", frames), "onnxruntime", "cpu", tmp_path)


def test_calibration_needs_sound_frames(graphs, tmp_path):
    hidden, present = inputs(2, 3)
    with pytest.raises(ModelError, match="non-finite"):
        calibrated(graphs, tmp_path, (hidden * torch.nan, present))
    with pytest.raises(ModelError, match="Export the model for int8"):
        Calibration({"toy": graphs["fp16"]}, "cpu")
    assert not list(tmp_path.iterdir())
