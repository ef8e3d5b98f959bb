import pytest

from coordinator.cli.demo.choices import settle_choices
from coordinator.protocol.errors import MuteError


@pytest.mark.parametrize(
    ("given", "preset", "backbone"),
    [
        ({}, "tabletop", "minivla-nano"),
        ({"preset": "libero"}, "libero", "pi0-nano"),
        ({"preset": "timed"}, "timed", "minivla-nano"),
    ],
)
def test_a_preset_has_its_own_backbone_and_resumes_with_it(tmp_path, given, preset, backbone):
    first = settle_choices(tmp_path, given, deleting=True)
    assert (first.preset, first.backbone, first.method) == (preset, backbone, "mute")
    assert settle_choices(tmp_path, {}, deleting=True) == first


def test_a_folder_from_before_there_were_presets_is_the_tabletops(tmp_path):
    (tmp_path / "demo.json").write_text('{"seed":3,"backbone":"pi0-nano","method":"retrain"}')
    choices = settle_choices(tmp_path, {"preset": "tabletop"}, deleting=True)
    assert (choices.seed, choices.backbone, choices.method) == (3, "pi0-nano", "retrain")
    with pytest.raises(MuteError, match="--preset tabletop"):
        settle_choices(tmp_path, {"preset": "libero"}, deleting=True)


def test_a_demo_that_has_only_trained_can_go_on_by_any_one_method(tmp_path):
    settle_choices(tmp_path, {}, deleting=False)
    assert settle_choices(tmp_path, {"method": "retrain"}, deleting=True).method == "retrain"
    with pytest.raises(MuteError, match="--method retrain"):
        settle_choices(tmp_path, {"method": "mute"}, deleting=True)
