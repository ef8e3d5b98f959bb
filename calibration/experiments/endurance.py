"""Ten deletions in one testbed, overlapping, and all judged at the end."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from calibration.experiments.judge import Judge, Target
from calibration.experiments.partition import script
from calibration.experiments.scenario import PADS, Scenario
from calibration.experiments.study import deployed
from calibration.in_process import InProcessTestbed
from coordinator.method.statistics import regeneration
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.storage import exclusive, write_durably
from coordinator.protocol.wire.messages import Selection, Tally
from edge_runtime.data.trajectory import Trajectory
from edge_runtime.importing.demonstrations import keep
from edge_runtime.worlds.tabletop import PADS as PAD_POSITIONS
from edge_runtime.worlds.tabletop import Tabletop

ROUNDS, FIRST, EVERY = 60, 18, 4
"""Requests come every few rounds from the first on, so each overlaps the watch of the last."""
_OF_A_PLACE, _OF_A_HABIT = 48, 160
"""Demonstrations."""
_SETTINGS = {"training.steps": 80, "training.rank": 16, "deletion.fsr_rollouts": 200}
"""The head has eight more tasks to learn than in the other experiments."""
PLACES = {
    "dock": (0.05, 0.7),
    "charger": (0.95, 0.7),
    "shelf": (0.05, 0.55),
    "sink": (0.95, 0.55),
    "bin": (0.05, 0.25),
    "tray": (0.95, 0.25),
    "hook": (0.1, 0.06),
    "crate": (0.9, 0.06),
}
"""Away from the routes to the pads, so that no retained task teaches them."""
_KEEPERS = {"node-2": 1, "node-3": 2}
"""The demonstrators of the retained data, who take the two middle gates."""


class Doomed(NamedTuple):
    selection: Selection
    nodes: tuple[str, ...]
    trajectories: list[Trajectory]
    demonstrator: int


def crowded_table() -> Tabletop:
    return Tabletop(PAD_POSITIONS | PLACES)


def endure(runs: Path, scenario: Scenario) -> list[dict[str, Any]]:
    """A row for each request. The floor is from a run that never had any of the ten."""
    world = {"name": f"{__name__}:crowded_table", "tasks": (*PADS, *PLACES)}
    scenario = scenario.changed({"world": world} | _SETTINGS)
    folder = runs.absolute() / f"endurance-{scenario.name}-{scenario.treatment()}"
    with exclusive(folder, "experiment"):
        if not (folder / "rows.json").exists():
            write_durably(folder / "rows.json", json.dumps(_rows(scenario, folder)).encode())
    rows: list[dict[str, Any]] = json.loads((folder / "rows.json").read_bytes())
    return rows


def _rows(scenario: Scenario, folder: Path) -> list[dict[str, Any]]:
    judge, doomed = Judge(scenario.testbed, Path(), folder / "judge"), _doomed(scenario)
    judge.node.mix = dict.fromkeys(PADS, 1.0)
    targets = [
        Target(task=task)
        if (task := e.selection.target.task)
        else Target(judge.truth(e.demonstrator))
        for e in doomed
    ]
    fleet = _open(scenario, folder / "deleting", doomed)
    for number, each in enumerate(doomed):
        _step_to(fleet, FIRST + number * EVERY)
        file = folder / f"before-{number}.json"
        if not file.exists():
            write_durably(
                file, judge.fsr(deployed(fleet), targets[number]).model_dump_json().encode()
            )
        fleet.client.delete(each.selection, "mute", token=str(number))
    fleet.run_to(ROUNDS)
    fleet.settle()
    clean = _open(scenario.changed({"world.tasks": PADS}), folder / "counterfactual", [])
    clean.run_to(ROUNDS)
    rows, sr = [], judge.sr(deployed(fleet)).rate
    for number, target in enumerate(targets):
        before = Tally.model_validate_json((folder / f"before-{number}.json").read_bytes())
        end, floor = (judge.fsr(deployed(each), target) for each in (fleet, clean))
        irr = regeneration(before, end, floor)
        receipt = fleet.client.receipt(number + 1)
        rows.append(
            {name: getattr(receipt, name) for name in ("request", "granularity", "round", "state")}
            | dict(receipt.findings)
            | {"fsr_before": before.rate, "fsr_end": end.rate, "floor": floor.rate}
            | {"irr": irr and irr.value, "sr_end": sr, "rounds": fleet.ledger.count("round")}
        )
    return rows


def _doomed(scenario: Scenario) -> list[Doomed]:
    """A client and a guest's trajectories, by the outer gates, among eight tasks."""
    world, doomed = crowded_table(), []
    for place, (x, _) in PLACES.items():
        who = 2 if x < 0.5 else 1
        shown = script(scenario, world, who, Counter({place: _OF_A_PLACE}), place)
        task = Selection(granularity="task", targets=(place,))
        doomed.append(Doomed(task, tuple(scenario.testbed.node_names[1:]), shown, who))
    left, right = (dict.fromkeys(pads, _OF_A_HABIT // 4) for pads in (PADS[:4], PADS[4:]))
    owner = script(scenario, world, 0, Counter(left), "client")
    doomed.insert(
        0, Doomed(Selection(granularity="client", targets=("node-1",)), ("node-1",), owner, 0)
    )
    guest = script(scenario, world, 3, Counter(right), "guest")
    ids = Selection(granularity="trajectory", targets=tuple(each.id for each in guest))
    doomed.insert(2, Doomed(ids, ("node-4",), guest, 3))
    return doomed


def _open(scenario: Scenario, folder: Path, doomed: list[Doomed]) -> InProcessTestbed:
    testbed = scenario.testbed.model_copy(update={"state_dir": folder, "journal": folder})
    fleet = InProcessTestbed(testbed, Path(), lambda: 0.0)
    if not fleet.ledger.round:
        for node, who in _KEEPERS.items():
            shown = script(scenario, Tabletop(), who, Counter(dict.fromkeys(PADS, 4)), node)
            keep(testbed, node, (("retained", each) for each in shown))
        for _, nodes, shown, _ in doomed:
            for index, node in enumerate(nodes):
                keep(testbed, node, (("doomed", each) for each in shown[index :: len(nodes)]))
    return fleet


def _step_to(fleet: InProcessTestbed, rounds: int) -> None:
    """Unlike `run_to`, this does not wait for the open requests."""
    while fleet.ledger.count("round") < rounds:
        fleet.client.run_until(fleet.ledger.round + 1)
        if not fleet.loop.step():
            raise MuteError(f"The testbed is stuck: {fleet.fleet.problems}")
