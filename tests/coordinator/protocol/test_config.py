import json

import pytest

from coordinator.cli.presets import write_preset
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError

NODES = "nodes: [{name: a}]\n"


def load(tmp_path, text):
    (tmp_path / "testbed.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_testbed(tmp_path / "testbed.yaml")


@pytest.mark.parametrize("preset", ["tabletop", "libero"])
def test_a_preset_is_valid_and_its_checked_form_reads_back_the_same(tmp_path, preset):
    testbed = load_testbed(write_preset(tmp_path, preset, seed=7))
    assert (testbed.seed, testbed.world.name) == (7, preset)
    assert testbed.node_names == ["node-1", "node-2", "node-3", "node-4"]
    assert load(tmp_path, json.dumps(testbed.document())) == testbed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = write_preset(tmp_path, "tabletop").read_text()
    assert load(tmp_path, text.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, text)


def test_values_as_people_type_them(tmp_path):
    testbed = load(
        tmp_path,
        "training:\ndeletion: {deadline: 1.5H}\nstate_dir: ../elsewhere\n"
        "nodes: [{name: 010, host: orin.local, board: orin-nano, jetpack: 6.10, storage: nvme}]",
    )
    assert (testbed.deletion.deadline, testbed.nodes[0].jetpack) == (5400, "6.10")
    assert testbed.node_dir("010") == tmp_path.parent / "elsewhere" / "nodes" / "010"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("seed: 010\ntraining: {steps: 0100}", "seed: 10\ntraining: {steps: 100}"),
        ("name: 2026-13-01\nstate_dir: 2026-10-01", "name: '2026-13-01'\nstate_dir: '2026-10-01'"),
        ("seed:\t3\t# a comment\n\t\nname: lab\t\n\t", "seed: 3\nname: lab"),
        ("world:\n  tasks:\n  # - red\n  options:\nsetup:\n  files:", ""),
        ("deletion: {uplink_budget: none, quarantine_threshold: None}", ""),
        ("broker: {host: lab.example, tls: 'True'}", "broker: {host: lab.example}"),
        ("broker: {host: LocalHost}", "broker: {host: LocalHost, tls: false, port: 1883}"),
    ],
)
def test_what_is_typed_reads_as_it_is_meant(tmp_path, typed, meant):
    assert load(tmp_path, NODES + typed) == load(tmp_path, NODES + meant)


def test_a_users_world_gets_its_options_as_they_are_written(tmp_path):
    options = "{bus: 0x40, arm: 01, gain: 0.10, serial: 012345, at: 10:20, gap: 'a\tb'}"
    world = load(tmp_path, NODES + f"world: {{name: 'lab:Arm', options: {options}}}").world
    assert list(world.options.values()) == [64, 1, 0.1, "012345", "10:20", "a\tb"]


def test_a_unit_of_power_may_be_in_any_letter_case(tmp_path):
    limits = "{max_power: 15w, energy_per_window: 40 WH, pause_temperature: 80c}"
    power = load(tmp_path, f"nodes: [{{name: a, board: orin-nx, power: {limits}}}]").nodes[0].power
    assert (power.max_power, power.energy_per_window, power.pause_temperature) == (15, 144e3, 80)


def test_letter_case_and_spaces_in_a_fixed_word_do_not_matter(tmp_path):
    text = (
        "broker: embedded\nbackbone: pi0-nano\nmodel: {precision: fp32}\n"
        "world: {name: libero, options: {suite: libero_goal}}\n"
        "nodes: [{name: a, board: agx-orin, storage: nvme, power: {source: jtop}}]"
    )
    typed = text.replace("agx-orin", "AGX Orin").replace("nvme", "NVMe")
    for word in "embedded", "pi0-nano", "fp32", "libero", "jtop":
        typed = typed.replace(word, word.upper())
    assert load(tmp_path, typed) == load(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NODES + "trainning: {}", "Unknown key 'trainning'. Did you mean 'training'"),
        (NODES + "training: {step: 3}", "training: Unknown key 'step'. Did you mean 'steps'"),
        (NODES + "world: {name: libero, options: {suit: x}}", "Did you mean 'suite'"),
        (NODES + "world: {options: {size: 3}}", "Unknown key 'size'"),
        (NODES + "world: {name: kitchen}", "import path"),
        (NODES + "seed: 1\nseed: 2", "line 3: 'seed' is repeated. Merge it with line 2"),
        (NODES + "training:\n  steps: 3\n  bach: 2", "line 4: training: .* Did you mean 'batch'"),
        ("nodes:\n- name: a\n- name: b\n  bord: x", "line 4: nodes.1: .* Did you mean 'board'"),
        (NODES + "world:\n  name: libero\n  options:\n    suit: x", "line 5: world.options"),
        (NODES + "training:\n  steps: many", "line 3: training.steps"),
        (NODES + "deletion: {deadline: 30}", "deletion.deadline: write a time with its unit"),
        (NODES + "training: {learning_rate: .nan}", "training.learning_rate"),
        (NODES + "broker: {host: lab.example, tls: false}", "allow_plaintext"),
        (NODES + "broker: mosquitto", "use 'embedded'"),
        (NODES + "deletion: {max_irr: yes}", "not a yes-or-no"),
        ("nodes: [{name: a, board: orin-nx, power: {source: simulated}}]", "a real board"),
        (NODES + "backbone: gpt", "minivla-nano"),
        ("nodes: [{name: a/#}]", "nodes.0.name"),
        ("nodes: [{name: ..}]", "nodes.0.name"),
        ("nodes: [{name: a}, {name: A}]", "two nodes"),
        ("nodes:\n\t- name: a", "line 2: indent with plain spaces"),
        (NODES + "training:\n\xa0\xa0steps: 3", "line 3: indent with plain spaces"),
        (NODES + "training:\nsteps: 3", "line 3: .* indent it under 'training'"),
        (NODES + "port: 3", "indent it under 'broker' or 'metrics'"),
        (NODES + "SEED: 1", "Did you mean 'seed'"),
        (NODES + "metrics: false", "line 2: 'metrics' is not a yes-or-no"),
        (NODES + "world: {tasks: red}", "line 2: world.tasks: write a list"),
        (NODES + "world:\n  tasks:\n  - first: lift", "line 4: world.tasks.0: .* in quotes"),
        (NODES + "name: 'lab\nseed: 1\n", "quoted scalar from line 2"),
        (NODES + "broker: {host: lab.example, tls: 'off'}", "allow_plaintext"),
        (NODES + "broker: {host: lab.example, tls: maybe}", "line 2: broker.tls.* boolean"),
        (NODES + "seed: 0x_", "cannot be read"),
        (NODES + r'state_dir: "runs\01"', "line 2: state_dir.* single quotes"),
        (NODES + r'model: {checkpoint: "runs\01"}', "line 2: model.checkpoint.* single quotes"),
        pytest.param(NODES + "disk: {node: " + "9" * 400 + " GB}", "cannot be read", id="vast"),
        pytest.param("nodes: " + "[" * 600, "cannot be read", id="deep"),
        ("", "nodes"),
        ("- a", "key: value"),
        (b"\x89HDF\r\n\x1a\n", "not YAML text"),
        pytest.param("#" * (2 << 20), "1 MiB", id="huge"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, text, message):
    with pytest.raises(MuteError, match=message) as refused:
        load(tmp_path, text)
    assert "\n" not in str(refused.value)
