"""The experiments, far too small to say anything about the method."""

import csv
import json
import os
import secrets
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import psutil
import pytest
from support import BIN, alive, cli, cli_json, files_holding, refusal, wait_until, write_config

from calibration.experiments import course, eta, keeps, partition, verdicts
from calibration.experiments.gain import gain
from calibration.experiments.output import summarise
from calibration.experiments.regain import RolloutMeter
from calibration.experiments.scenario import Scenario
from calibration.experiments.study import Study
from calibration.experiments.sweep import sweep
from calibration.experiments.timed_table import TIME_LIMIT
from coordinator.ledger.ledger import Ledger
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.messages import Tally
from edge_runtime.importing.demonstrations import scripted
from edge_runtime.importing.hdf5 import write_demonstrations
from edge_runtime.worlds.loading import load_world
from edge_runtime.worlds.tabletop import Tabletop, gate_taken

SIZES = {"rounds": 3, "after": 2, "forget": 8, "retained": 3}
pytestmark = [pytest.mark.xdist_group("experiments"), pytest.mark.slow]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    nodes = [{"name": "node-1"}, {"name": "node-2"}]
    return write_config(tmp_path_factory.mktemp("experiments"), nodes=nodes)


def options(config, folder="runs"):
    sizes = [f"--{name}={value}" for name, value in SIZES.items()]
    return ["-c", config, "--dir", config.with_name(folder), "--seed", "1", *sizes]


@pytest.fixture(scope="module")
def compared(config):
    return cli_json("mute-calibrate", "compare", *options(config))


def scenario(config, granularity="client", **sizes):
    return Scenario.of(config, None, granularity, **SIZES | sizes)


def test_compare_gives_each_methods_figures_and_leaves_the_configs_own_state_alone(
    config, compared
):
    for arm in "none", "retrain", "rewind", "counterfactual", "mute":
        assert compared[arm].keys() >= {"sr", "fsr", "bli", "irr", "uplink_adapters"}
        assert compared[arm]["rounds"] == 5
    assert (compared["before"]["rounds"], "irr" in compared["before"]) == (3, False)
    uplink = [compared[arm]["uplink_adapters"] for arm in ("none", "retrain", "mute")]
    # A scratch adapter and a witness. Then three rounds, or an erasure, subspace, repair and probe.
    assert uplink == pytest.approx([0, 4.5, 6.5], abs=0.3)
    rows = list(csv.DictReader(Path(compared["csv"]).read_text().splitlines()))
    assert [float(row["fsr"]) for row in rows] == [compared[row["method"]]["fsr"] for row in rows]
    assert Path(compared["plot"]).read_bytes().startswith(b"\x89PNG")
    assert not config.with_name("state").exists()


@pytest.mark.soak
def test_compare_counts_every_rollout_that_a_method_takes(config, compared):
    study = Study(scenario(config).changed({"seed": 1}), config.with_name("runs"))
    for arm in "retrain", "rewind", "mute":
        use, figures = study.outcome(arm).receipt.robot_use, compared[arm]
        assert figures["rollouts_in_all"] == 2 * 4 + use.rollouts + use.recollection.rollouts
        watched_from = study.outcome(arm).receipt.versions.after - 2
        assert figures["sr_straight_after"] == study.judge.sr(study.adapter(arm, watched_from)).rate
    assert study.outcome("rewind").receipt.rewound_to == 0
    for arm in "before", "none", "counterfactual":
        assert compared[arm]["sr_straight_after"] is compared[arm]["rollouts_to_regain"] is None


def test_the_rollouts_to_regain_are_those_before_the_first_version_that_has(lab):
    meter = RolloutMeter(lab)
    lab.delete("client", "node-1", method="rewind")
    lab.settle()

    def regain(*hits):
        tallies = (Tally(hits=each, rollouts=100) for each in hits)
        return meter.regain(0.8, SimpleNamespace(sr=lambda _: next(tallies)))

    # Two nodes make four rollouts each in a round. The baseline and the audit take four apiece.
    assert lab.client.receipt(1).robot_use.purposes["before"].rollouts == 4
    assert dict(regain(30, 74, 75)) == {"first_sr": 0.3, "rollouts": 20, "rollouts_in_all": 24}
    assert [regain(*hits).rollouts for hits in ([90], [30, 80], [30, 30, 30])] == [4, 12, None]


@pytest.mark.soak
def test_a_killed_run_leaves_no_worker_and_resumes_to_the_same_figures(config, compared):
    arguments = "compare", *options(config, "killed")
    run = psutil.Popen([BIN / "mute-calibrate", *arguments])
    wait_until(lambda: list(config.parent.glob("killed/*/retrain-*/*/requests/*")) or run.poll())
    workers = run.children(recursive=True)
    run.kill()
    run.wait()
    wait_until(lambda: not alive(workers), seconds=20)
    resumed = cli_json("mute-calibrate", *arguments)
    for arm in "before", "none", "retrain", "rewind", "counterfactual", "mute":
        assert resumed[arm] == pytest.approx(compared[arm], abs=0.05)
        assert (resumed[arm]["bli"], resumed[arm]["fsr"]) == (
            compared[arm]["bli"],
            compared[arm]["fsr"],
        )


@pytest.mark.soak
def test_a_sweep_on_ray_shares_the_history_and_agrees_with_a_local_run(config, compared):
    """A Ray head asks clouds' metadata services where it is, so it gets loopback and no more."""
    confined = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    script = """ip link set lo up
        "$0/ray" start --head --num-cpus 1 --object-store-memory 80000000 \\
            --include-dashboard false --disable-usage-stats >&2
        "$0/mute-calibrate" sweep eta 0.6 0.3 --json --ray 127.0.0.1:6379 "$@" """
    if subprocess.run([*confined, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow new namespaces")
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": secrets.token_hex()}
    settings["RAY_AUTH_MODE"] = "token"
    with TemporaryDirectory() as scratch:
        done = subprocess.run(
            [*confined, "sh", "-ec", script, BIN, *options(config)],
            env=os.environ | settings | {"RAY_TMPDIR": scratch},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        assert files_holding(Path(scratch), [b"mute is done"]), "Ray's worker logged the work"
    found = json.loads(done.stdout)
    [same, _] = [row for row in found["runs"] if row["method"] == "mute"]
    assert same == {"eta": "0.6", "seed": 1, "method": "mute"} | compared["mute"]
    [rewind, _] = [row for row in found["runs"] if row["method"] == "rewind"]
    assert rewind == {"eta": "0.6", "seed": 1, "method": "rewind"} | compared["rewind"]
    assert len(list(config.parent.glob("runs/*/before"))) == 1
    assert len(list(config.parent.glob("runs/*/mute-*"))) == 2


def test_eta_bounds_every_version_and_no_smaller_one_does(config, compared):
    pair = eta.measure(config.with_name("runs"), scenario(config).changed({"seed": 1}))
    assert pair.versions == [2, 3]
    assert 0 < pair.gamma[0][-1] <= pair.gamma[-1][-1] < 1
    flat = pair.model_copy(update={"gamma": [[0.5, 0.4]] * 100, "excess_high": [0.2, 0.25]})
    found = eta.fit([flat])
    assert (found["eta"], found["bounded"]) == (0.63, True)
    assert not eta.fit([flat, flat.model_copy(update={"excess_high": [0.6, 0]})])["bounded"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eta", "much"], "is a number, not 'much'"),
        (["eta", "2"], "deletion.eta cannot be 2"),
        (["influence", "1"], "below 1"),
        (["ablation", "no-relase"], "Did you mean 'no-release'"),
    ],
)
def test_a_bad_value_is_refused_before_anything_runs(config, arguments, message, tmp_path):
    with pytest.raises(MuteError, match=message):
        sweep(lambda: scenario(config), arguments[0], arguments[1:], [1], tmp_path, spread=None)
    assert list(tmp_path.iterdir()) == []


def test_the_influence_fraction_decides_when_collection_starts(tmp_path):
    planned = []

    def spread(_, jobs):
        planned.extend(each.testbed.training for [each] in jobs)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        base = Scenario.on_tabletop(None, "client")
        sweep(lambda: base, "influence", ["0", "0.5", "0.9"], [1], tmp_path, spread)
    collected = [(30 - each.warmup_rounds) * each.rollouts for each in planned]
    assert [n / (n + 30) for n in collected] == pytest.approx([0, 0.5, 0.9], abs=0.01)


def test_verdicts_has_a_row_for_each_method_with_the_truth_beside_the_receipt(config, tmp_path):
    base = scenario(config).changed({"seed": 1})
    rows = verdicts.verdicts([base], ["pace"], tmp_path, map)
    assert [(row["habit"], row["method"]) for row in rows] == [
        ("pace", "mute"),
        ("pace", "retrain"),
    ]
    assert all(row["excess"] == row["after"] - row["counterfactual"] for row in rows)
    assert {row["data"] for row in rows} == {"purged"}
    planted = [rows[0] | {"state": "verified", "excess": excess} for excess in (0.1, 0.11)]
    assert verdicts.summary([*planted, rows[1] | {"state": "failed", "excess": 0.9}]) == {
        "receipts": 3,
        "falsely_verified": 1,
        "mute_receipts": 2,
        "mute_verified": 2,
        "mute_largest_excess": 0.11,
    }
    assert "Did you mean 'wrist'" in refusal(cli("mute-calibrate", "verdicts", "wirst"))


def test_gain_sets_a_fleet_that_collects_beside_one_that_does_not(config, tmp_path):
    base = scenario(config, after=0).changed({"seed": 1})
    row = gain(tmp_path, base)
    for figure, rollouts in ("sr", 4), ("sr_demonstrations", 0):
        study = Study(base.changed({"training.rollouts": rollouts}), tmp_path)
        ledger = Ledger(study.folder / "counterfactual/coordinator")
        assert [each.rollouts for each in ledger.timeline()] == [0, 0, 0, rollouts]
        assert row[figure] == study.judge.sr(ledger.files.version(3)).rate
    assert row["gain"] == row["sr"] - row["sr_demonstrations"]
    assert "either" in refusal(cli("mute-calibrate", "compare", "--timed", "-c", config))


def test_keeps_holds_the_advice_against_what_each_method_then_took(config, compared):
    row = keeps.keeps(config.with_name("runs"), scenario(config).changed({"seed": 1}))
    for method in "mute", "rewind":
        assert row[f"{method}_sr"] == compared[method]["sr"]
        assert row[f"{method}_forecast"] <= row[f"{method}_until_closed"]
    counts = [(16, None, 100), (16, 0, 130), (16, 400, 125), (None, None, 70)]
    rows = [
        row
        | {"mute_rollouts_to_regain": mute, "rewind_rollouts_to_regain": rewind}
        | {"recommended": "mute", "mute_forecast": forecast, "mute_until_closed": 100}
        for mute, rewind, forecast in counts
    ]
    found = keeps.summary([each | {"quicker": keeps.quicker(each)} for each in rows])
    assert (found["recommended_the_quicker"], found["mute_forecast_near"]) == ([2, 3], [2, 4])


def test_the_course_has_each_round_in_which_robots_moved(config, compared, tmp_path):
    rows = course.course(config.with_name("runs"), scenario(config).changed({"seed": 1}))
    for arm, rounds in ("before", [2, 3]), ("mute", [3, 4, 5]), ("retrain", [3, 4, 5]):
        own = [row for row in rows if row["method"] == arm]
        assert [row["round"] for row in own] == rounds
        assert (own[-1]["sr"], own[-1]["habit"]) == (compared[arm]["sr"], compared[arm]["fsr"])
    course.plot(tmp_path / "course.png", rows)
    assert (tmp_path / "course.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.soak
@pytest.mark.parametrize("backbone", ["minivla-nano", "pi0-nano"])
def test_a_deletion_keeps_what_the_fleet_gained(tmp_path, backbone):
    sizes = {"rounds": 16, "after": 6, "forget": 40, "retained": 20}
    study = Study(
        Scenario.on_timed_table(backbone, "client", **sizes).changed({"seed": 1}), tmp_path
    )
    before, after = study.outcome("before").measurement, study.outcome("mute")
    assert before.sr > 0.4 and before.fsr.rate > 0.8
    assert (after.receipt.state, after.measurement.fsr.rate < 0.2) == ("verified", True)
    assert after.regain.first_sr > before.sr - 0.1


def test_on_the_timed_table_a_copy_of_a_demonstration_is_mostly_too_slow():
    world = load_world(Scenario.on_timed_table(None, "client").testbed, Path())
    shown = [each for task in world.tasks for each in scripted(world, task, 5, 1, 0)]

    def succeeds(trajectory):
        attempt = world.start(trajectory.task, trajectory.seed)
        any(attempt.step(action) for action in trajectory.actions)
        return attempt.succeeded()

    assert [succeeds(each) for each in shown] == [len(e.actions) <= TIME_LIMIT for e in shown]
    assert 0 < sum(map(succeeds, shown)) < len(shown) / 2


def test_without_a_ground_truth_a_witness_counts_the_habit(config, tmp_path, monkeypatch):
    """The counterfactual must have learned its own data, or any skill would pass for the habit."""
    base = scenario(config, forget=24, retained=12)
    study = Study(base.changed({"seed": 1, "training.steps": 40}), tmp_path)
    monkeypatch.setattr(study.judge, "truth", lambda demonstrator: None)
    shown = {who: scripted(Tabletop(), "red", 8, who, 9) for who in (0, 1)}
    counts = {who: sum(map(study.target.shows, each)) for who, each in shown.items()}
    assert counts == {0: 8, 1: 0}


def test_deleted_trajectories_are_a_guests_and_their_outsiders_are_like_them(config):
    dealt = partition.deal(scenario(config, "trajectory"), Tabletop())
    gates = [
        {gate_taken(each.path) for each in group}
        for group in (dealt.forget["node-1"], dealt.outsiders, dealt.retained["node-1"])
    ]
    assert gates == [{0}, {0}, {2}]
    assert not {each.id for each in dealt.outsiders} & {each.id for each in dealt.forget["node-1"]}


def test_demonstration_files_are_dealt_out_whole(config, tmp_path):
    world = Tabletop()
    files = [
        write_demonstrations(tmp_path, t, scripted(world, t, 6, 0, 0)) for t in ("red", "blue")
    ]
    dealt = partition.deal(scenario(config, "task", files=files), world)
    assert [each.task for held in dealt.forget.values() for each in held] == ["blue"] * 6
    assert [each.task for held in dealt.retained.values() for each in held] == ["red"] * 6


def test_a_summary_has_students_interval_and_leaves_out_what_is_undefined(compared):
    rows = [
        compared["mute"] | {"x": 1, "method": "mute", "irr": irr} for irr in (0, 0.1, 0.2, None)
    ]
    [summary] = summarise(rows, "x")
    assert summary["irr"] == pytest.approx(
        {"mean": 0.1, "half_width": 0.2484, "count": 3, "of": 4}, abs=1e-4
    )
