"""What the benchmarks compare. How fast either side is, is not tested."""

import json

import pytest
from typer.testing import CliRunner

from calibration.cli import app

pytestmark = pytest.mark.slow


def bench(what, backbone):
    arguments = ["bench", what, "--backbone", backbone, "--device", "cpu", "--repeats", "1"]
    done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    result = json.loads(done.stdout)
    assert result["speedup"] == pytest.approx(result["baseline_s"] / result["ours_s"])
    return result


@pytest.mark.parametrize("backbone", ["minivla-nano", "pi0-nano"])
def test_both_sides_of_act_give_the_same_actions(backbone):
    assert bench("act", backbone)["action_error"]["max"] < 1e-3


@pytest.mark.parametrize(
    "backbone", ["minivla-nano", pytest.param("pi0-nano", marks=pytest.mark.soak)]
)
def test_train_also_counts_the_fill(backbone):
    result = bench("train", backbone)
    assert 0 < result["speedup_with_fill"] < result["speedup"]
