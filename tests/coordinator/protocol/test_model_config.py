import pytest
from support import write_config

from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.config.testbed import Testbed as Config
from coordinator.protocol.errors import MuteError


def runtime(folder, backbone, shared=None, own=None):
    nodes = [{"name": "a", "board": "orin-nano", "model": own}]
    testbed = load_testbed(write_config(folder, backbone=backbone, model=shared, nodes=nodes))
    assert Config.model_validate(testbed.document()) == testbed
    chosen = testbed.runtime("a")
    return chosen.engine, chosen.device, chosen.precision


@pytest.mark.parametrize(
    ("backbone", "shared", "own", "chosen"),
    [
        ("minivla-nano", None, None, ("onnxruntime", "cpu", "fp32")),
        ("pi0-nano", {"engine": "tensorrt"}, None, ("tensorrt", "cuda", "fp32")),
        ("minivla", None, None, ("tensorrt", "cuda", "fp16")),
        ("pi0", {"engine": "onnxruntime"}, None, ("onnxruntime", "cuda", "fp16")),
        ("pi0", {"engine": "torch"}, None, ("torch", "cuda", "fp32")),
        ("pi0", {"feature_cache": "1.5 GB"}, {"device": "cpu"}, ("onnxruntime", "cpu", "fp32")),
        ("pi0", {"precision": "bf16"}, {"precision": "int8"}, ("tensorrt", "cuda", "int8")),
    ],
)
def test_only_a_nano_backbone_gets_the_cpu_unasked(tmp_path, backbone, shared, own, chosen):
    assert runtime(tmp_path, backbone, shared, own) == chosen


@pytest.mark.parametrize(
    ("backbone", "shared", "own", "message"),
    [
        ("pi0-nano", {"checkpoint": "lerobot/pi0_base"}, None, "set 'backbone: pi0'"),
        ("pi0", {"vq": "folder"}, None, "is for MiniVLA"),
        ("pi0", {"engine": "tensorrt"}, {"device": "cpu"}, "of a: TensorRT runs on"),
        ("pi0", {"engine": "torch", "precision": "int8"}, None, "in fp32"),
        ("pi0", {"device": "cpu", "precision": "bf16"}, None, "no bf16 on the CPU"),
        ("pi0", {"feature_cache": 512}, None, "with its unit"),
        ("pi0", None, {"checkpoint": "other"}, "checkpoint"),
        ("pi0", {"precison": "fp16"}, None, "precision"),
    ],
)
def test_choices_that_do_not_go_together_are_refused(tmp_path, backbone, shared, own, message):
    with pytest.raises(MuteError, match=message):
        runtime(tmp_path, backbone, shared, own)


@pytest.mark.parametrize(
    ("given", "beta"),
    [
        ({}, 0.1),
        ({"backbone": "pi0-nano"}, 1),
        ({"backbone": "pi0", "deletion": {"erase_steps": 5}}, 1),
        ({"backbone": "pi0", "deletion": {"npo_beta": 0.1}}, 0.1),
    ],
)
def test_npo_has_a_default_for_each_kind_of_backbone(given, beta):
    testbed = Config.model_validate(given | {"nodes": [{"name": "a"}]})
    assert testbed.deletion.npo_beta == beta
