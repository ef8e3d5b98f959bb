"""What every engine promises. TensorRT's own code also runs on the CPU, against a stand-in."""

from types import SimpleNamespace

import pytest
import torch
from fake_tensorrt import FakeTensorRt
from toy_parts import (  # noqa: F401
    ALLOWED,
    LARGEST_MATRIX,
    WIDTH,
    error,
    inputs,
    open_engine,
    toy_graphs,
    toy_part,
)

from models.engines.fallback import tensorrt_or_fallback
from models.engines.loading import TOLERANCE, reference_error, require
from models.engines.pytorch import TorchEngine
from models.errors import ModelError
from models.graphs import stages

ON_CPU = [
    "torch cpu fp32",
    "onnxruntime cpu fp32",
    "onnxruntime cpu fp16",
    "onnxruntime cpu int8",
    "onnxruntime-in-place cpu fp32",
    "tensorrt-fake cpu fp32",
]
ON_GPU = [
    "torch cuda fp32",
    *(f"{kind} cuda {each}" for kind in ("onnxruntime", "tensorrt") for each in TOLERANCE),
]
ALL = [*ON_CPU, *(pytest.param(each, marks=pytest.mark.gpu) for each in ON_GPU)]


@pytest.fixture(params=ALL)
def case(request, graphs, tmp_path, monkeypatch):
    kind, device, precision = request.param.split()
    graph = graphs[precision]
    monkeypatch.setattr(stages, "STAGE_WEIGHTS", LARGEST_MATRIX)
    if device == "cuda":
        try:
            require(kind, device)
        except ModelError as reason:
            pytest.skip(str(reason).split(". ")[0])
    if kind == "torch":
        engine = TorchEngine(toy_part().module, device)
    elif kind == "tensorrt-fake":
        trt = FakeTensorRt(monkeypatch)
        engine = tensorrt_or_fallback(trt, {"toy": graph}, device, tmp_path)["toy"].twin()
    elif kind == "onnxruntime-in-place":
        engine = open_engine(graph, "onnxruntime", device, tmp_path)
        monkeypatch.setattr(engine, "_in_place", True)
    else:
        engine = open_engine(graph, kind, device, tmp_path)
    return SimpleNamespace(
        kind=kind,
        graph=graph,
        device=device,
        engine=engine,
        run=lambda *tensors: engine(*(each.to(device) for each in tensors)),
        tolerance=ALLOWED[precision],
    )


@pytest.mark.slow
def test_it_agrees_with_torch_at_every_size(case):
    assert reference_error(case.engine, case.graph, case.device) < case.tolerance
    for batch, tokens in [(1, 1), (4, 12), (1, 7), (3, 1), (4, 12)]:
        given = inputs(batch, tokens, seed=2)
        outputs, expected = case.run(*given), toy_part().module(*given)
        assert [each.shape for each in outputs] == [each.shape for each in expected]
        assert {(each.dtype, each.device.type) for each in outputs} == {
            (torch.float32, case.device)
        }
        assert error(outputs, expected) < case.tolerance


def test_outputs_outlive_later_calls_and_can_train_a_head(case):
    first = case.run(*inputs(2, 5, seed=3))
    copies = [each.clone() for each in first]
    second = case.run(*inputs(2, 5, seed=4))
    assert all(map(torch.equal, first, copies))
    assert not torch.equal(first[0], second[0])
    weight = torch.ones(WIDTH, device=case.device, requires_grad=True)
    (first[1] * weight).sum().backward()
    assert torch.allclose(weight.grad, first[1].sum((0, 1)), atol=1e-4)


def test_inputs_may_be_views_and_are_left_alone(case):
    hidden, present = (each.to(case.device) for each in inputs(4, 5))
    views = hidden.mT.contiguous().mT[1:], present[1:]
    assert not views[0].is_contiguous()
    expected = toy_part().module(*(each[1:] for each in inputs(4, 5)))
    assert error(case.engine(*views), expected) < case.tolerance
    assert torch.equal(views[0], hidden[1:])


@pytest.mark.parametrize("view", [False, True], ids=["whole", "view"])
def test_an_input_that_is_changed_in_place_is_read_again(case, view):
    """A new adapter reaches the head in this way."""
    hidden, present = (each.to(case.device) for each in inputs(2, 5, seed=3))
    hidden = hidden.mT.contiguous().mT if view else hidden
    for seed in (4, 5, 6):
        hidden.copy_(inputs(2, 5, seed)[0])
        expected = toy_part().module(hidden.cpu(), present.cpu())
        assert error(case.engine(hidden, present), expected) < case.tolerance


def test_shapes_that_were_not_exported_are_refused(case):
    hidden, present = inputs(2, 5)
    malformed = [(hidden[..., :8], present), (hidden, present[:, :2]), (hidden,)]
    if case.kind == "torch":
        wrong, refusal = malformed, pytest.raises((RuntimeError, TypeError))
    else:
        wrong = [*malformed, inputs(5, 5), inputs(1, 13), (hidden[:0], present[:0])]
        refusal = pytest.raises(ModelError, match=r"toy was given .*batch 1 to 4 × tokens 1 to 12")
    for given in wrong:
        with refusal:
            case.run(*given)
    assert error(case.run(hidden, present), toy_part().module(hidden, present)) < case.tolerance
