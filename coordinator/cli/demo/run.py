"""The demo's course. Each step is skipped if its folder shows that it has been done."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from coordinator.cli.connection import reading
from coordinator.cli.demo.choices import Choices, settle_choices
from coordinator.cli.demo.pictures import BEFORE, draw_picture, write_report
from coordinator.cli.demo.recording import record_demonstrations
from coordinator.cli.demo.scenario import OWNER, Scenario
from coordinator.cli.launcher import launch
from coordinator.cli.presets import set_assets, write_preset
from coordinator.cli.progress import follow_request, progress_bars, run_rounds
from coordinator.fleet.status import Status
from coordinator.ledger.ledger import Ledger
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import DEFAULT_CONFIG, say
from coordinator.protocol.wire.messages import Selection
from coordinator.receipts.model import Receipt
from coordinator.report.history import History
from coordinator.service.client import Client

RECOLLECTION_S = 90.0
"""How long the demo waits for what is still owed once the request has closed."""


def run_demo(folder: Path, given: Mapping[str, object]) -> Receipt:
    """`given` holds the choices that the user made. A folder that was used before resumes."""
    choices = settle_choices(folder, given, deleting=True)
    config, scenario = folder / DEFAULT_CONFIG, choices.scenario
    testbed = _prepare(config, choices)
    if _requested(testbed):
        with reading(testbed) as client:
            receipt = client.receipt(1)
            if receipt.stage == "closed" and not _owed(receipt):
                write_report(config, scenario, client.history())
                return receipt
    with launch(config) as client:
        if not client.requests().requests:
            _train(client, config, scenario)
            say(f"Now {OWNER} asks to be deleted. The others' rollouts still carry its habit.")
            selection = Selection(granularity="client", targets=(OWNER,))
            client.delete(selection, choices.method or "mute", token="demo")
        follow_request(client, 1)
        receipt, history = _await_recollection(client), client.history()
    if scenario.improves:
        _tell_of_the_gain(history)
    write_report(config, scenario, history)
    return receipt


def train_demo(folder: Path, given: Mapping[str, object]) -> Status:
    """The demo up to its request, and the status then. Copies can go on by different methods."""
    choices = settle_choices(folder, given, deleting=False)
    config = folder / DEFAULT_CONFIG
    if config.exists() and _requested(load_testbed(config)):
        raise MuteError(f"The demo in {folder} has made its request. Leave out --train-only.")
    _prepare(config, choices)
    with launch(config) as client:
        _train(client, config, choices.scenario)
        status = client.status()
    say(f"To delete {OWNER}, run `mute demo --dir {folder}`.")
    return status


def _prepare(config: Path, choices: Choices) -> Testbed:
    """The config, and the nodes' demonstrations."""
    scenario = choices.scenario
    if not config.exists():
        keys = {"seed": choices.seed, "backbone": choices.backbone}
        keys |= {} if scenario.improves else {"  prefer_quick": 0}
        write_preset(config.parent, choices.preset, scenario.nodes, **keys)
    if scenario.assets_variable and (assets := os.environ.get(scenario.assets_variable)):
        set_assets(config, Path(assets).expanduser().resolve())
    testbed = load_testbed(config)
    say(f"The demo's testbed is {config}. Its world and its boards are simulated.")
    if not Ledger.file(testbed.coordinator_dir).exists():
        record_demonstrations(config, testbed, scenario)
    return testbed


def _requested(testbed: Testbed) -> bool:
    if not Ledger.file(testbed.coordinator_dir).exists():
        return False
    with reading(testbed) as client:
        return bool(client.requests().requests)


def _train(client: Client, config: Path, scenario: Scenario) -> None:
    say(f"{OWNER}'s demonstrator {scenario.habit}. The fleet will pick that up.")
    draw_picture(config, scenario, run_rounds(client, until=scenario.rounds).version or 0, BEFORE)


def _tell_of_the_gain(history: History) -> None:
    request = history.requests[0].receipt.round
    rounds = [each for each in history.versions if each.rollouts]
    sides = {
        "Before": [e for e in rounds if e.round <= request],
        "After": [e for e in rounds if e.round > request],
    }
    for when, some in sides.items():
        rates = " ".join(f"{each.successes / each.rollouts:.2f}" for each in some)
        say(f"{when} the request, the success rate by round was: {rates}")


def _owed(receipt: Receipt) -> dict[str, int]:
    return {name: node.owed for name, node in receipt.nodes.items() if node.owed}


def _await_recollection(client: Client) -> Receipt:
    """With no round to run, even the node with the tight budget has some to spare."""
    receipt, give_up = client.receipt(1), time.monotonic() + RECOLLECTION_S
    if owed := _owed(receipt):
        with progress_bars() as bars:
            total = sum(owed.values())
            bar = bars.add_task("Re-collecting", total=total, note="")
            while owed and time.monotonic() < give_up:
                time.sleep(0.4)
                owed = _owed(receipt := client.receipt(1))
                note = ", ".join(f"{name} owes {count}" for name, count in owed.items())
                bars.update(bar, completed=total - sum(owed.values()), note=note)
    return receipt
