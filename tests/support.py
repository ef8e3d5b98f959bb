"""Small testbeds, and ways to look into them."""

import json
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import interface
import psutil
import pytest
import yaml
from typer.testing import CliRunner

from calibration.in_process import InProcessTestbed
from coordinator.cli.commands import app as coordinator_app
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire import commands
from coordinator.protocol.wire.messages import Selection
from edge_runtime.cli.commands import app as node_app
from edge_runtime.data.frames import Frames
from edge_runtime.importing.demonstrations import keep, scripted
from edge_runtime.worlds.tabletop import Tabletop

BIN = Path(sys.executable).parent
SMALL = {
    "world": {"tasks": ["red", "blue"]},
    "training": {"steps": 4, "batch": 16, "warmup_rounds": 2, "rollouts": 4, "holdout": 0.25},
    # Enough steps for an erasure to work, but too few rollouts to show that it has.
    "deletion": {
        "erase_steps": 20,
        "reference_steps": 40,
        "subspace_rank": 4,
        "repair_rounds": 1,
        "watch_rounds": 2,
        "sr_rollouts": 2,
        "fsr_rollouts": 4,
        "max_sr_drop": 1,
        "max_erasures": 1,
        "bli_margin": 0.5,
        "deadline": "1 h",
    },
    "nodes": [{"name": "node-1"}, {"name": "node-2"}, {"name": "node-3"}],
}


def write_config(folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "testbed.yaml").write_text(yaml.dump(SMALL | changes))
    return folder / "testbed.yaml"


def add_demonstrations(testbed, count=4):
    for who, node in enumerate(testbed.node_names):
        for task in testbed.world.tasks:
            keep(testbed, node, (("file", t) for t in scripted(Tabletop(), task, count, who, who)))


class Lab(InProcessTestbed):
    """An in-process testbed whose clock moves only when a test moves it."""

    def __init__(self, folder, away=()):
        self.folder, self.time = folder, 0.0
        self.testbed = load_testbed(folder / "testbed.yaml")
        super().__init__(self.testbed, folder, clock=lambda: self.time)
        for node in away:
            self.unplug(node)
        self.fleet.sync()

    @classmethod
    def create(cls, folder, **changes):
        add_demonstrations(load_testbed(write_config(folder, **changes)))
        return cls(folder)

    def store(self, node):
        return self.agents[node].node.store

    def unplug(self, node):
        del self.transport.agents[node]

    def plug_in(self, node):
        self.transport.agents[node] = self.agents[node]

    def delete(self, granularity, *targets, method="mute", **more):
        selection = Selection(granularity=granularity, targets=targets)
        command = commands.Delete(
            selection=selection, method=method, token=uuid.uuid4().hex, **more
        )
        return self.command(command)["request"]

    def quarantine(self, granularity, *targets, release=False, request=None):
        selection = Selection(granularity=granularity, targets=targets)
        fields = {"release": release, "request": request, "token": uuid.uuid4().hex}
        return self.command(commands.SetQuarantine(selection=selection, **fields))

    def reconfigured(self, **deletion):
        write_config(self.folder, deletion=SMALL["deletion"] | deletion)
        return Lab(self.folder)

    def receipt(self, request=None):
        return self.command(commands.GetReceipt(request=request))

    def advance_to(self, stage, request=None):
        while self.receipt(request)["stage"] != stage:
            assert self.loop.step(), f"stuck before {stage}: {self.fleet.problems}"

    def spy(self):
        """A list that receives (node, call, reply) for every exchange from now on."""
        seen, ask = [], self.transport.ask

        def recording(calls, wait):
            replies = ask(calls, wait)
            seen.extend((node, calls[node], reply) for node, reply in replies.items())
            return replies

        self.transport.ask = recording
        return seen


def trained(lab, node, origin="demonstration"):
    return [e for e in lab.store(node).entries() if e.origin == origin and e.member]


def put_back(lab, backup, *parts):
    """As `cp` would, with some folders of `state`, or with all of it."""
    for part in parts or ("",):
        shutil.rmtree(lab.testbed.state_dir / part)
        shutil.copytree(backup / part, lab.testbed.state_dir / part)


def copy_state(lab, name="backup"):
    return shutil.copytree(lab.testbed.state_dir, lab.folder.with_name(name))


def mute(lab, *words, program="mute"):
    """A command's JSON, or its error's text. It runs in this process, and not on the broker."""
    app = {"mute": coordinator_app, "mute-node": node_app}[program]
    words = *words, "-c", lab.folder / "testbed.yaml", "--json"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Path.cwd())
        done = CliRunner().invoke(app, [*map(str, words)])
    if isinstance(done.exception, MuteError):
        return str(done.exception)
    assert done.exit_code == 0, done.exception
    return json.loads(done.stdout)


def versions_kept(lab):
    return sorted(int(file.stem) for file in (lab.testbed.coordinator_dir / "adapters").iterdir())


def figures(receipt):
    """Without what ties it to one ledger, and without the time that its rollouts took."""

    def untimed(part):
        if not isinstance(part, dict):
            return part
        return {name: untimed(each) for name, each in part.items() if name != "seconds"}

    kept = {
        name: each for name, each in receipt.items() if name not in ("ledger", "signature", "dates")
    }
    return kept | {"robot_use": untimed(receipt["robot_use"])}


def ran_its_course(receipt):
    """A small testbed may have too little data for a verdict. Nothing else may fail the request."""
    too_little = "would narrow that", "too little to learn"
    excused = (any(words in reason for words in too_little) for reason in receipt["reasons"])
    return receipt["stage"] == "closed" and all(excused)


def finish(work):
    """The result of paced work on a node with no budget."""
    with pytest.raises(StopIteration) as finished:
        next(work)
    return finished.value.value


def traces(trajectory):
    """Byte strings that occur wherever a trajectory is kept or sent, in whole or in part.

    The first is of a frame, raw, and may be another trajectory's too.
    """
    frame = trajectory.images[len(trajectory.images) // 2]
    brightest = frame.sum(axis=2).max(axis=1).argmax()
    return [
        frame[max(0, brightest - 2) : brightest + 3].tobytes(),
        trajectory.actions.tobytes(),
        trajectory.states[:2].tobytes(),
        b"".join(Frames.of(trajectory.images).contents()),
    ]


def files_holding(folder, needles):
    contents = ((file, file.read_bytes()) for file in folder.rglob("*") if file.is_file())
    return [file for file, content in contents if any(needle in content for needle in needles)]


def wait_until(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "waited too long"
        time.sleep(0.1)
    return result


def cli(program, *arguments, **options):
    command = [BIN / program, *map(str, arguments)]
    options.setdefault("input", "")
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def cli_json(program, *arguments):
    """This also holds the slow commands to the fields that they had in each release."""
    done = cli(program, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    lost = interface.lost_from_slow([program, *map(str, arguments)], document)
    assert not lost, lost
    return document


def refusal(done):
    """The one message of a command that was refused."""
    assert done.returncode == 1, done.stderr
    assert not done.stdout
    [message] = done.stderr.splitlines()
    assert message.startswith("Error: ")
    return message


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]
