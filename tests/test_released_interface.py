"""Every command, flag, config key and JSON field of a release is still there.

tests/interface.py records a release. What has been added since is free to change.
"""

import json
from collections import defaultdict
from pathlib import Path

import interface
import pytest
from interface import fields, lost_fields, lost_from_slow, lost_options
from jsonschema import Draft202012Validator

from coordinator.cli.verbs import app as verbs
from coordinator.receipts.model import json_schema

pytestmark = pytest.mark.xdist_group("interface")
RELEASES = interface.releases()
FIRST = RELEASES["interface-143ea5e"]
SCHEMA = Path(__file__).parents[1] / "docs/receipt.schema.json"
each_release = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("interface")


@pytest.fixture(scope="module")
def results(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return dict(interface.outputs())


def lost_commands(release):
    today = interface.commands()
    for name, options in release["commands"].items():
        losses = lost_options(options, today[name]) if name in today else ["it is gone"]
        yield from (f"{name}: {loss}" for loss in losses)


def lost_json(release, results):
    """A run may leave a list empty, but some run of each command must show every field."""
    unseen, seen = defaultdict(set), defaultdict(set)
    for line, released in release["json"].items():
        command, today = " ".join(line.split()[:2]), fields(results[line])
        if losses := list(lost_fields(released, today)):
            yield from (f"{line}: {loss}" for loss in losses)
        else:
            unseen[command].update(released)
        seen[command].update(today)
    for command, paths in unseen.items():
        yield from (f"{command}: no run shows {path}" for path in sorted(paths - seen[command]))


@each_release
def test_its_commands_and_flags_are_kept(release):
    assert list(lost_commands(release)) == []


@each_release
def test_its_config_keys_are_kept(release):
    assert list(lost_options(release["config"], interface.config_keys())) == []


@each_release
@pytest.mark.slow
def test_its_json_fields_are_kept(release, results):
    assert list(lost_json(release, results)) == []


def test_a_planted_change_of_a_command_is_found(monkeypatch):
    def retire(node: str, reason: str, undo: int = 0, yes: bool = False): ...

    commands = {each.callback.__name__: each for each in verbs.registered_commands}
    monkeypatch.setattr(commands["pause"], "name", "hold")
    monkeypatch.setattr(commands["retire"], "callback", retire)
    assert set(lost_commands(FIRST)) == {
        "mute pause: it is gone",
        "mute retire: --undo has changed: flag",
        "mute retire: argument 2 is now required",
        *(f"mute retire: {flag} is gone" for flag in ("-y", "-c", "--config", "--json")),
    }


@pytest.mark.parametrize(
    ("key", "now", "loss"),
    [
        ("training.rank", None, "is gone"),
        ("world.options.suite", None, "is gone"),
        ("nodes.power.window", {"required": True}, "is now required"),
        ("training.epochs", {"required": True}, "is now required"),
        ("nodes.storage", {"choices": ["nvme", "emmc"]}, "no longer takes sd"),
        ("nodes.jetpack", {"choices": ["6.2"]}, "no longer takes any value"),
    ],
)
def test_a_planted_change_of_the_config_is_found(key, now, loss):
    today = interface.config_keys() | {key: now}
    if now is None:
        del today[key]
    assert list(lost_options(FIRST["config"], today)) == [f"{key} {loss}"]


@pytest.mark.parametrize(
    ("line", "spoil", "loss"),
    [
        ("mute status", lambda d: d["nodes"][0]["power"].pop("watts"), "power.watts is gone"),
        ("mute audit", lambda d: d.update(rollouts="4"), "rollouts was number, and is string"),
        ("mute audit", lambda d: d.update(requests=[]), "no run shows $.requests.[].bli.auc"),
        ("mute receipt", lambda d: d.update(nodes={"a": {}}), "$.nodes.*.confirmed is gone"),
    ],
)
def test_a_planted_change_of_a_result_is_found(results, line, spoil, loss):
    spoil(spoiled := json.loads(json.dumps(results[line])))
    assert any(each.endswith(loss) for each in lost_json(FIRST, results | {line: spoiled}))


def test_a_planted_change_of_a_slow_commands_result_is_found():
    lost = lost_from_slow(["mute-calibrate", "pretrain", "--out", "a"], {"steps": 1, "loss": 0.5})
    assert lost == ["mute-calibrate pretrain: $.weights is gone"]


def test_the_published_schema_is_the_models():
    assert json.loads(SCHEMA.read_text()) == json_schema(), "Run `make schema`."


def test_the_schema_takes_fresh_receipts_and_one_that_a_release_saved(folder, results):
    Draft202012Validator.check_schema(schema := json.loads(SCHEMA.read_text()))
    validator = Draft202012Validator(schema)
    saved = json.loads((folder / "receipt.json").read_text())
    assert "findings" not in saved
    fresh = (
        "mute delete client node-2 --yes",
        "mute receipt",
        "mute receipt 1 # from the stored state",
    )
    for receipt in saved, *(results[line] for line in fresh):
        validator.validate(receipt)
        assert not validator.is_valid(receipt | {"state": "done"})
        assert not validator.is_valid(receipt | {"signature": {}})
