import numpy as np
import pytest
from support import cli, cli_json, refusal

from calibration.pretrain.minivla import pretrain
from models.minivla.config import NANO
from models.minivla.network import MiniVla

pytestmark = pytest.mark.slow


def test_pretraining_lowers_the_loss(tmp_path):
    losses = []
    pretrain(tmp_path, steps=40, seed=0, on_step=losses.append)
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) - 0.2


def test_the_command_writes_weights_that_load_and_never_overwrites_any(tmp_path):
    cli_json("mute-calibrate", "pretrain", "--out", tmp_path / "nano", "--steps", 1)
    assert MiniVla.load(tmp_path / "nano").config == NANO
    assert "exists" in refusal(cli("mute-calibrate", "pretrain", "--out", tmp_path / "nano"))
