"""Mock arms under real processes: what must happen in time, or beside a job that goes on."""

import json
import shutil
import time
from contextlib import ExitStack

import pexpect
import pytest
from fault_rig import Rig, let_the_fork_server_find_the_roles
from support import BIN, cli, ran_its_course, wait_until

from coordinator.cli.connection import connect
from coordinator.protocol.wire import commands
from coordinator.protocol.wire.messages import Selection
from edge_runtime.data.store import Store

pytestmark = [pytest.mark.xdist_group("faults"), pytest.mark.system]

NODE_1 = Selection(granularity="client", targets=("node-1",))


@pytest.fixture
def start(trained_folder, start_broker, tmp_path, monkeypatch):
    """The rig, once its nodes are online, with a `client` and a `mute` for its commands."""
    let_the_fork_server_find_the_roles(monkeypatch)
    folder = shutil.copytree(trained_folder, tmp_path / "lab")
    with ExitStack() as stack:

        def start(*arms, timeouts=None, **sections):
            timeouts = {"silence": "5 s", "startup": "60 s"} | (timeouts or {})
            # Timing decides which rollouts are made, and so whether an audit calls for a setback.
            sections["deletion"] = {"max_erasures": 3} | sections.get("deletion", {})
            rig = Rig(folder, start_broker("mosquitto"), 0, arms, timeouts=timeouts, **sections)
            stack.enter_context(rig)
            wait_until(lambda: all(e["online"] for e in rig.insist(commands.GetStatus())["nodes"]))
            rig.client = stack.enter_context(connect(rig.testbed))
            rig.mute = lambda *words, **more: cli("mute", *words, cwd=folder, **more)
            rig.node = lambda number: rig.client.status().nodes[number - 1]
            return rig, *rig.arms.values()

        yield start


def spawn(rig, *words):
    return pexpect.spawn(str(BIN / "mute"), [*words], cwd=rig.folder, encoding="utf-8", timeout=60)


def test_stop_pause_and_a_lost_coordinator_each_hold_the_robot(start):
    rig, arm = start({"physical": True, "step_s": 0.05}, training={"rollouts": 500})
    rig.client.run_until(5)
    time.sleep(1)
    assert (arm.log, rig.node(1).motion) == ([], "stopped")

    def move():
        steps = arm.count("step")
        arm.note("enable")
        assert json.loads(rig.mute("enable", "--json").stdout)["nodes"][0]["motion"] == "enabled"
        wait_until(lambda: arm.count("step") > steps)

    move()
    assert json.loads(rig.mute("stop", "--json").stdout)["unconfirmed"] == {}
    arm.note("stopped")
    time.sleep(1)
    assert arm.log[-2:] == ["stop", "stopped"]

    move()
    assert "paused" in rig.mute("pause").stdout
    started = arm.count("start")
    wait_until(lambda: rig.node(1).activity == "idle")
    assert (arm.count("start"), arm.log[-1]) == (started, "end")
    rig.client.set_paused(False)
    wait_until(lambda: arm.count("start") > started)
    assert 0 < wait_until(lambda: rig.node(1).rollouts_left) < 500

    with rig.down("coordinator"):
        wait_until(lambda: arm.log[-1] == "stop")
        arm.note("stopped")
    wait_until(lambda: "lost the coordinator" in str(rig.insist(commands.GetStatus())))
    time.sleep(1)
    assert arm.moves_while_stopped() == []


def test_a_hung_world_is_named_and_holds_up_no_round_seal_or_purge(start):
    timeouts, deletion = {"stall": "2 s"}, {"deadline": "3 s"}
    rig, arm, _ = start({}, {}, timeouts=timeouts, deletion=deletion)
    arm.set("hang")
    assert rig.mute("run", 2).returncode == 0
    assert "step() has not returned" in rig.node(1).problem
    assert "has not returned" in rig.client.set_motion(["node-1"], True).unconfirmed["node-1"]
    assert (rig.node(1).motion, arm.log[1:]) == ("stopped", ["step", "stop"])
    rig.client.delete(NODE_1, "mute")
    wait_until(lambda: rig.client.receipt(1).stage == "closed")
    assert rig.client.receipt(1).findings.data == "purged"
    assert Store(rig.testbed.node_dir("node-1")).entries() == []
    arm.clear("hang")
    wait_until(lambda: rig.node(1).problem is None)
    assert arm.count("step") == 1


def test_a_seal_and_a_purge_wait_for_no_episode(start):
    rig, *arms = start({"step_s": 600}, {"step_s": 600}, deletion={"deadline": "3 s"})
    rig.client.run_until(5)
    wait_until(lambda: all(arm.count("step") for arm in arms))
    rig.client.delete(NODE_1, "mute")
    store = Store(rig.testbed.node_dir("node-1"))
    wait_until(lambda: store.counts().keys() <= {"sealed"})
    wait_until(lambda: rig.client.receipt(1).stage == "closed")
    assert (store.entries(), rig.client.receipt(1).findings.data) == ([], "purged")
    assert [arm.count("step") for arm in arms] == [1, 1]


@pytest.mark.parametrize("job_s", [0.3, 2])
@pytest.mark.soak
def test_long_jobs_and_two_kills_repeat_at_most_an_episode_each(start, job_s):
    """Every job with rollouts has 16 episodes of 10 steps or more."""
    slow = {"step_s": job_s / 16}
    deletion = {"sr_rollouts": 16, "fsr_rollouts": 16, "watch_rounds": 1}
    sections = {"deletion": deletion, "training": {"rollouts": 16}}
    rig, _, arm = start(slow, slow, timeouts={"job": f"{job_s} s"}, **sections)
    rig.client.delete(NODE_1, "mute")
    for stage in "watch", "audit":
        wait_until(lambda stage=stage: rig.client.receipt(1).stage == stage, 900)
        begun = arm.count("start")
        wait_until(lambda begun=begun: arm.count("start") >= begun + 5)
        with rig.down("node-2"):
            assert rig.client.receipt(1).stage == stage
    wait_until(lambda: rig.client.receipt(1).stage == "closed", 900)
    assert ran_its_course(rig.client.receipt(1).model_dump())
    print(len(arm.starts), "episodes,", len(arm.starts) - len({*arm.starts}), "repeated")
    assert len(arm.starts) - len({*arm.starts}) <= 2
    assert len(arm.starts) - arm.count("end") <= 2
    assert len(arm.starts) > 32


def test_a_worlds_own_prompt_goes_to_attend_and_the_others_go_on(start):
    rig, arm, _ = start({}, {}, timeouts={"stall": "1 s", "job": "1 s"}, training={"rollouts": 2})
    arm.set("prompt")
    assert rig.mute("run", 2).returncode == 0
    rig.client.set_motion(["node-2"], enabled=False)
    rig.client.run_until(7)
    time.sleep(3)
    waiting = rig.node(1)
    assert (waiting.activity, waiting.motion) == ("waiting for a person", "enabled")
    assert (waiting.problem, arm.count("step")) == (None, 0)
    with spawn(rig, "attend", "node-1") as terminal:
        # The first episode began before anyone attended.
        for awaited, answer in (None, "it is back"), ("[Enter] go", ""):
            if awaited:
                terminal.expect_exact(awaited)
                terminal.send("\r")
            terminal.expect("The robot asks: Put the cube back.")
            terminal.sendline(answer)
            terminal.expect_exact("How did it go?")
            terminal.send("s")
        wait_until(lambda: rig.client.status().round == 7)
    assert [line for line in arm.log if "answer" in line] == ["answer it is back", "answer "]
    wait_until(lambda: rig.node(1).motion == "stopped")


def test_a_person_starts_judges_and_stops_each_rollout(start):
    member = {"physical": True, "attended": True, "step_s": 0.1}
    rig, arm = start(member, timeouts={"stall": "1 s"}, training={"rollouts": 2})
    assert "needs a terminal" in rig.mute("attend", "node-1").stderr
    before = len(Store(rig.testbed.node_dir("node-1")).entries())
    rig.client.run_until(5)
    with spawn(rig, "attend", "node-1") as terminal:

        def press(*pairs):
            for awaited, key in zip(pairs[::2], pairs[1::2], strict=True):
                terminal.expect_exact(awaited)
                terminal.send(key)

        press("starts stopped", "e", "Rollouts left: 2", "")
        with spawn(rig, "attend", "node-1") as second:
            second.expect("attends node-1 already")
        assert (rig.node(1).activity, arm.log) == ("waiting for a person", [])
        press("Reset the scene for: go to ", "\r", "MOVING", " ", "STOPPED", "")
        assert arm.log[-1] == "stop"
        arm.note("stopped")
        terminal.send("\r")
        time.sleep(0.5)
        arm.note("enable")
        press("enable", "e", "Rollouts left: 2", "\r", "How did it go?", "d")
        # The left arrow ends in D, and keypad 5 in E.
        press("Rollouts left: 2", "\r", "How did it go?", "\x1b[D\x1b[E")
        wait_until(lambda: rig.node(1).motion == "stopped")
        time.sleep(1)
        assert rig.node(1).motion == "stopped"
        terminal.send("f")
        press("STOPPED", "e")
        press("Rollouts left: 1", "\r", "MOVING", "s")
        wait_until(lambda: rig.client.status().round == 5)
        assert (rig.client.status().success_rate, arm.count("start")) == (0.5, 4)
        terminal.send("q")
        terminal.expect("node-1 is stopped")
    assert len(Store(rig.testbed.node_dir("node-1")).entries()) == before + 1
    assert (rig.node(1).motion, arm.moves_while_stopped()) == ("stopped", [])


def test_nobody_waits_for_an_arm_whose_person_has_gone(start):
    rig, arm, _ = start({"attended": True}, {}, training={"rollouts": 1})
    with spawn(rig, "act", "red", "--node", "node-1") as acting:
        acting.expect("needs a person")
        assert rig.mute("run", 2).returncode == 0
        with spawn(rig, "attend", "node-1") as terminal:
            for awaited, key in ("[Enter] go", "\r"), ("How did it go?", "s"):
                terminal.expect_exact(awaited)
                terminal.send(key)
            acting.expect("1 of 1 succeeded")
            rig.client.run_until(7)
            for awaited, key in ("[Enter] go", "\r"), ("How did it go?", "q"):
                terminal.expect_exact(awaited)
                terminal.send(key)
            terminal.expect("is stopped")
    wait_until(lambda: rig.client.status().round == 7)
    rig.client.delete(NODE_1, "mute")
    wait_until(lambda: rig.client.receipt(1).stage == "closed")
    assert (ran_its_course(rig.client.receipt(1).model_dump()), arm.count("start")) == (True, 2)


def test_audit_and_act_ask_before_a_real_robot_moves_and_ctrl_c_stops_it(start):
    rig, arm, _ = start({"physical": True, "step_s": 0.02}, {})
    rig.client.set_motion([], enabled=True)
    for words in ["audit"], ["act", "red", "--node", "node-1"]:
        refused = rig.mute(*words)
        assert (refused.returncode, "will move: node-1" in refused.stderr, arm.log) == (1, True, [])
    other = json.loads(rig.mute("audit", "--node", "node-2", "--rollouts", 3, "--json").stdout)
    assert ([*other["nodes"]], other["rollouts"], arm.log) == (["node-2"], 3, [])
    assert "of 1 succeeded" in rig.mute("act", "red", "--node", "node-1", input="y\n").stdout
    with spawn(rig, "act", "blue", "--node", "node-1", "--episodes", "99", "--yes") as acting:
        wait_until(lambda: arm.count("start") > 1)
        acting.sendintr()
        acting.expect(pexpect.EOF)
    assert (arm.log[-1], "interrupted" in rig.node(1).stop_reason) == ("stop", True)
    started = arm.count("start")
    rig.client.set_motion([], enabled=True)
    time.sleep(1)
    assert arm.count("start") == started
