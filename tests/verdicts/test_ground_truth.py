"""Receipts against what the robots really do, which only the simulator knows."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import Lab, finish, trained, write_config

from calibration.experiments.judge import Judge, Target
from calibration.experiments.study import deployed
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.wire import commands
from coordinator.protocol.wire.messages import Selection, Train
from edge_runtime.importing.demonstrations import keep, scripted
from edge_runtime.learning.episodes import Series, make_rollouts
from edge_runtime.learning.training import imitate
from edge_runtime.unlearning.review import is_clean
from edge_runtime.unlearning.witness import SHOWN, open_panel
from edge_runtime.worlds.loading import load_world
from models.policy import concatenate, decisions

pytestmark = pytest.mark.slow

TASKS = ["red", "blue"]
TRAINING = {"warmup_rounds": 3, "rollouts": 12}
QUICK = {"watch_rounds": 4, "reference_steps": 80}


class Fleet(Lab):
    """`guest` has the ids of demonstrator 0, whose habit it is."""

    @classmethod
    def trained(cls, folder, habit, guest, nodes=3, retained=12, rounds=7, world=None, **changes):
        """`guest` says how many of that demonstrator's recordings each node has."""
        table = {"name": "calibration.experiments.habit_table:HabitTable"} | (world or {})
        table |= {"tasks": TASKS, "options": {"habit": habit} | table.get("options", {})}
        names = [f"node-{number + 1}" for number in range(nodes)]
        config = {"seed": 1, "world": table, "training": TRAINING, "deletion": QUICK} | changes
        testbed = load_testbed(write_config(folder, nodes=[{"name": n} for n in names], **config))
        world = load_world(testbed, folder)

        def record(node, source, who, count):
            for task, some in zip(TASKS, (count - count // 2, count // 2), strict=True):
                shown = scripted(world, task, some, who, 10 * names.index(node) + who)
                keep(testbed, node, ((source, each) for each in shown))

        for node in names:
            record(node, "guest", 0, guest.get(node, 0))
            record(node, "host", 1, retained if node != "node-1" or len(guest) > 1 else 0)
        fleet = cls(folder)
        fleet.run(rounds)
        return fleet

    def copy(self, folder):
        return Fleet(shutil.copytree(self.folder, folder / "copy"))

    @property
    def guest(self):
        stores = map(self.store, self.agents)
        return [e.id for store in stores for e in store.entries() if e.source == "guest"]

    @property
    def worlds(self):
        return [agent.node.world for agent in self.agents.values()]

    def habit(self, rollouts=100):
        """The share of the deployed policy's rollouts that truly have it."""
        deletion = self.testbed.deletion.model_copy(update={"fsr_rollouts": rollouts})
        testbed = self.testbed.model_copy(update={"deletion": deletion})
        judge = Judge(testbed, self.folder, self.folder / "judge")
        return judge.fsr(deployed(self), Target(judge.truth(0))).rate

    def deleted(self, granularity="client", targets=("node-1",), method="mute"):
        self.delete(granularity, *targets, method=method)
        self.settle()
        return self.receipt()


def found(receipt):
    return receipt["state"], receipt["findings"]["behaviour"]


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    folder, world = tmp_path_factory.mktemp("slow"), {"name": "odd_tables:Sensed"}
    fleet = Fleet.trained(folder, "pace", {"node-1": 72}, world=world)
    assert fleet.habit() > 0.5
    return fleet


@pytest.mark.xdist_group("slow")
def test_half_speed_is_removed_and_the_erasure_moves_no_robot(slow, tmp_path):
    fleet = slow.copy(tmp_path)
    fleet.delete("client", "node-1")
    fleet.advance_to("erase")
    before = [world.rollouts for world in fleet.worlds]
    fleet.advance_to("watch")
    assert [world.rollouts for world in fleet.worlds] == before
    fleet.settle()
    receipt = fleet.receipt()
    assert (found(receipt), fleet.habit() <= 0.05) == (("verified", "removed"), True)
    assert any("single steps of the behaviour may be left" in note for note in receipt["notes"])
    assert (
        receipt["resemblance"]["before"]["low"] > 0.4 > 2 * receipt["resemblance"]["after"]["high"]
    )


@pytest.mark.xdist_group("slow")
@pytest.mark.parametrize("shift", [pytest.param(0, marks=pytest.mark.soak), 0.3])
def test_half_speed_remains_after_retraining_even_if_a_reading_shifts(slow, tmp_path, shift):
    fleet = slow.copy(tmp_path)
    fleet.delete("client", "node-1", method="retrain")
    fleet.advance_to("erase")
    for world in fleet.worlds:
        world.offset = shift
    fleet.settle()
    receipt, habit = fleet.receipt(), fleet.habit()
    assert (found(receipt), habit > 0.2) == (("failed", "remains"), True)
    assert receipt["fsr"]["after"] == pytest.approx(habit, abs=0.2)


@pytest.mark.xdist_group("slow")
@pytest.mark.soak
def test_a_destroyed_adapter_is_a_loss_of_skill_and_not_a_sign_of_the_data(slow, tmp_path):
    fleet = slow.copy(tmp_path)
    fleet.delete("client", "node-1")
    fleet.advance_to("audit")
    rng, good = np.random.default_rng(0), deployed(fleet)
    noise = {name: rng.standard_normal(each.shape, np.float32) for name, each in good.items()}
    fleet.ledger.add_version("erasure", noise, request=1)
    fleet.settle()
    receipt = fleet.receipt()
    assert receipt["findings"] == {
        "data": "purged",
        "behaviour": "inconclusive",
        "utility": "reduced",
    }
    assert (receipt["state"], receipt["robot_use"]["purposes"]["after"]["rollouts"]) == (
        "failed",
        16,
    )


@pytest.mark.soak
def test_a_wrist_roll_on_six_joints_remains_after_retraining(tmp_path):
    fleet = Fleet.trained(tmp_path, "wrist", {"node-1": 72})
    receipt = fleet.deleted(method="retrain")
    assert (found(receipt), fleet.habit() > 0.2) == (("failed", "remains"), True)


def test_a_third_action_is_removed_at_the_defaults_for_at_most_150_rollouts(tmp_path):
    defaults = {"training": {}, "deletion": {}, "nodes": 4, "rounds": 8}
    fleet = Fleet.trained(tmp_path, "tool", {"node-1": 96}, **defaults)
    assert fleet.habit() > 0.5
    selection = Selection(granularity="client", targets=("node-1",))
    planned = fleet.command(commands.Preview(selection=selection, method="mute"))["plan"]
    began, seen = sum(world.rollouts for world in fleet.worlds), fleet.spy()
    receipt = fleet.deleted()
    assert (found(receipt), fleet.habit() <= 0.05) == (("verified", "removed"), True)

    use = receipt["robot_use"]
    ordinary = sum(reply.counts.attempts for _, call, reply in seen if isinstance(call, Train))
    made = sum(world.rollouts for world in fleet.worlds) - began
    assert made - ordinary - use["recollection"]["rollouts"] == use["rollouts"] <= 150
    assert planned["robot_use"]["rollouts"] <= use["rollouts"]
    assert planned["robot_use"]["nodes"].keys() == {"node-2", "node-3", "node-4"}
    for node in "node-2", "node-3", "node-4":
        store, counts = fleet.store(node), receipt["nodes"][node]
        copies = [store.load(entry) for entry in store.entries() if entry.relabelled]
        assert len(copies) == counts["relabelled"] >= 0.8 * counts["quarantined"] > 0
        assert not any(map(fleet.worlds[0].kind.shows, copies))


def test_a_small_habit_beside_a_large_one_is_not_spared(tmp_path):
    """The tool is most of what the witness sees. The pause is in the second action."""
    fleet = Fleet.trained(tmp_path, "tool-and-pause", {"node-1": 24}, nodes=2, rounds=1)
    fleet.delete("client", "node-1")
    fleet.advance_to("erase")
    panel = fleet.ledger.panel(fleet.ledger.requests())
    assert not open_panel(fleet.agents["node-2"].node.policy, panel)[1]["node-1"].spared[1:].any()


def test_a_habit_that_is_left_in_single_steps_remains(tmp_path):
    """Neither FSR nor resemblance sees it, since each is a mean over a stretch of steps."""
    once = {"max_erasures": 1, "watch_rounds": 1, "reference_steps": 80}
    fleet = Fleet.trained(tmp_path, "tool-ever", {"node-1": 36}, nodes=2, rounds=3, deletion=once)
    fleet.delete("client", "node-1")
    fleet.advance_to("audit")
    node, rng, lessons = fleet.agents["node-2"].node, np.random.default_rng(0), []
    for shown in (each for task in TASKS for each in scripted(node.world, task, 60, 1, seed=99)):
        actions = shown.actions.copy()
        actions[rng.random(len(actions)) < 0.06, 2] = 0.8
        lessons.append(node.features.encode(replace(shown, actions=actions)))
    taught = concatenate(lessons)
    node.policy.head.load(deployed(fleet))
    finish(imitate(node, taught, torch.ones(decisions(taught)), 60, seed=0))
    fleet.ledger.add_version("erasure", node.policy.head.adapter(), request=1)
    fleet.settle()
    receipt = fleet.receipt()
    assert (found(receipt), fleet.habit() > 0.3) == (("failed", "remains"), True)
    assert ["single steps" in each for each in receipt["reasons"]] == [True]


def test_an_ordinary_demonstrator_ends_none_found_for_few_rollouts(tmp_path):
    receipt = Fleet.trained(tmp_path, "none", {"node-1": 48}, rounds=5).deleted()
    assert found(receipt) == ("verified", "none_found")
    assert receipt["robot_use"]["rollouts"] <= 150
    assert any("planted" in note for note in receipt["notes"])


def test_a_constant_state_reading_hides_no_habit(tmp_path):
    """π0 reads the state, and so does a witness that is made from it."""
    world = {"name": "odd_tables:Sensed", "options": {"gain": 0}}
    fleet = Fleet.trained(tmp_path, "tool", {"node-1": 96}, world=world, backbone="pi0-nano")
    receipt = fleet.deleted(method="retrain")
    assert (found(receipt), fleet.habit() > 0.2) == (("failed", "remains"), True)
    assert receipt["robot_use"]["rollouts"] <= 150


def test_a_witness_counts_a_route_rightly_and_would_release_none_of_its_carriers(tmp_path):
    fleet = Fleet.trained(tmp_path, "route", {"node-1": 32}, rounds=3)
    fleet.delete("client", "node-1")
    fleet.advance_to("erase")
    node, rollouts = fleet.agents["node-2"].node, []
    witness = open_panel(node.policy, fleet.ledger.panel(fleet.ledger.requests()))[1]["node-1"]
    node.policy.head.load(deployed(fleet))
    starts = node.starts(TASKS, 100, "test")
    finish(make_rollouts(node, Series("a test", ("test",)), starts, rollouts.extend))
    truth = np.array([node.world.kind.shows(each.trajectory) for each in rollouts])
    readings = [witness.read(node.features.encode(each.trajectory)) for each in rollouts]
    scores = np.array([each.score for each in readings])
    assert 0.1 < truth.mean() < 0.9
    assert np.mean(scores >= SHOWN) == pytest.approx(truth.mean(), abs=0.1)
    assert scores[truth].min() >= SHOWN / 2
    assert not truth[[*map(is_clean, readings)]].any()


@pytest.mark.soak
def test_long_noisy_paths_do_not_all_look_alike(tmp_path):
    sizes = {"nodes": 2, "retained": 4, "rounds": 4, "training": TRAINING | {"rollouts": 2}}
    long = {"world": {"name": "odd_tables:Long"}, "backbone": "pi0-nano"}
    fleet = Fleet.trained(tmp_path, "tool", {"node-1": 16}, **sizes, **long)
    assert {entry.steps for entry in fleet.store("node-1").entries()} == {580}
    assert fleet.habit(8) > 0.5
    receipt = fleet.deleted()
    assert (found(receipt), fleet.habit(16)) == (("verified", "removed"), 0)
    assert receipt["fsr"]["before"] > 0.5 > 0.1 > max(receipt["fsr"][k] for k in ("after", "floor"))


@pytest.mark.parametrize("method", ["mute", "retrain"])
@pytest.mark.soak
def test_one_demonstrator_on_two_nodes_is_judged_as_one(tmp_path, method):
    fleet = Fleet.trained(tmp_path, "tool", {"node-1": 48, "node-2": 48}, retained=8)
    receipt, habit = fleet.deleted("trajectory", fleet.guest, method), fleet.habit()
    if method == "mute":
        assert (found(receipt), habit <= 0.05) == (("verified", "removed"), True)
    else:
        assert (found(receipt), habit > 0.2) == (("failed", "remains"), True)


def test_five_recordings_get_a_true_verdict(tmp_path):
    fleet = Fleet.trained(tmp_path, "tool", {"node-1": 5, "node-2": 0}, nodes=2, retained=4)
    assert fleet.habit() > 0.1
    receipt = fleet.deleted("trajectory", fleet.guest)
    assert (found(receipt), fleet.habit() <= 0.05) == (("verified", "removed"), True)
    assert any("could not look for single steps" in note for note in receipt["notes"])


@pytest.mark.soak
def test_one_recording_gets_a_true_verdict(tmp_path):
    sizes = {"nodes": 2, "retained": 2, "training": TRAINING | {"holdout": 0}}
    fleet = Fleet.trained(tmp_path, "tool", {"node-1": 1, "node-2": 0}, **sizes)
    assert fleet.habit(400) > 0.02
    receipt = fleet.deleted("trajectory", fleet.guest)
    assert (found(receipt), fleet.habit(400) <= 0.01) == (("verified", "removed"), True)
    # A witness of one recording also fires on a few clean rollouts. How many is down to the CPU's
    # rounding, and showing that they are few has taken from 32 rollouts to 400.
    assert receipt["robot_use"]["rollouts"] <= 400


@pytest.mark.xdist_group("slow")
def test_one_recording_like_many_that_stay_ends_none_found(slow, tmp_path):
    fleet = slow.copy(tmp_path)
    receipt = fleet.deleted("trajectory", [trained(fleet, "node-2")[0].id])
    assert found(receipt) == ("verified", "none_found")
