"""One scenario's history, and the runs that branch from it. All of it resumes."""

import os
import shutil
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from calibration.experiments import partition
from calibration.experiments.judge import Judge, Shows, Target
from calibration.experiments.regain import Regain, RolloutMeter
from calibration.experiments.scenario import Scenario
from calibration.in_process import InProcessTestbed
from coordinator.deletion.dry_run import DryRun
from coordinator.deletion.request import Request
from coordinator.ledger.files import TensorFiles
from coordinator.ledger.ledger import Ledger
from coordinator.method.evidence import Measurement
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.host.commandline import say
from coordinator.protocol.host.storage import write_durably
from coordinator.protocol.wire.codec import Adapter
from coordinator.protocol.wire.messages import RobotUse, Selection
from coordinator.receipts.model import Receipt
from edge_runtime.data.store import Store
from edge_runtime.importing.demonstrations import keep
from edge_runtime.unlearning.forget_set import ForgetSet

Arm = Literal["before", "none", "counterfactual", "retrain", "rewind", "mute"]


class Returned(BaseModel):
    """What became of the quarantine."""

    quarantined: int = 0
    released: int = 0
    """As they were."""
    relabelled: int = 0
    relabelled_with_habit: int = 0


class Outcome(BaseModel):
    version: int
    measurement: Measurement
    rounds: int
    """Normal ones, in all."""
    collected_share: float
    """Of the retained training data."""
    receipt: Receipt | None = None
    regain: Regain | None = None
    returned: dict[str, Returned] = {}
    """Of the `clean` and of the `carriers`."""
    advice: DryRun | None = None
    until_closed: int | None = None
    """The rollouts of its audits and its watch, which the advice forecasts."""
    erased: Measurement | None = None
    """MUTE's adapter before its repair."""


class Study:
    def __init__(self, scenario: Scenario, runs: Path) -> None:
        self.scenario, self.folder = scenario, runs.absolute() / scenario.name

    def outcome(self, arm: Arm) -> Outcome:
        folder = self._folder(arm)
        file = folder / "outcome.json"
        if not file.exists():
            runs: dict[Arm, Callable[[], InProcessTestbed]] = {
                "before": self.history,
                "none": self._untreated,
                "counterfactual": self._counterfactual,
            }
            found = self._judged(runs[arm]()) if arm in runs else self._treated(arm)
            write_durably(file, found.model_dump_json().encode())
            say(f"{self.scenario.name}: {arm} is done.")
        if arm != "before":
            shutil.rmtree(folder / "nodes", ignore_errors=True)
        return Outcome.model_validate_json(file.read_bytes())

    def adapter(self, arm: Arm, version: int | None = None) -> Adapter:
        """By default the one that was measured."""
        last = self.outcome(arm).version
        files = TensorFiles(self._testbed(self._folder(arm)).coordinator_dir)
        return files.version(last if version is None else version)

    def requests(self, arm: Arm) -> list[Request]:
        with closing(Ledger(self._testbed(self._folder(arm)).coordinator_dir)) as ledger:
            return ledger.requests()

    def counterfactual(self) -> Adapter:
        """Its last adapter, which need not have been measured."""
        if (self._folder("counterfactual") / "outcome.json").exists():
            return self.adapter("counterfactual")
        return deployed(self._counterfactual())

    def history(self) -> InProcessTestbed:
        """The testbed at the request. Change a `branch` of it, and never this one."""
        fleet = self._seeded("before", self._partition.retained, self._partition.forget)
        fleet.run_to(self.scenario.rounds)
        return fleet

    def branch(self, name: str) -> InProcessTestbed:
        """A copy of the testbed as it was at the request."""
        self.outcome("before")
        folder = self.folder / name
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            ignore = shutil.ignore_patterns("outcome.json")
            shutil.copytree(self._folder("before"), draft, ignore=ignore, copy_function=_share)
            draft.rename(folder)
        return self._open(folder)

    @cached_property
    def judge(self) -> Judge:
        judge = Judge(self.scenario.testbed, self.scenario.config_folder, self.folder / "judge")
        judge.node.mix.pop(partition.deleted_task(self.scenario, judge.node.world) or "", None)
        return judge

    @cached_property
    def forget_set(self) -> ForgetSet:
        if not self.judge.node.store.counts():
            doomed = (each for held in self._partition.forget.values() for each in held)
            self.judge.keep(doomed, self._partition.outsiders)
        return self.judge.forget_set()

    @cached_property
    def target(self) -> Target:
        if task := partition.deleted_task(self.scenario, self.judge.node.world):
            return Target(task=task)
        if truth := self._truth:
            return Target(truth)
        return Target(self.judge.witness(self.forget_set, self.counterfactual()))

    @property
    def _truth(self) -> Shows | None:
        scripted = self.scenario.granularity != "task" and not self.scenario.files
        return self.judge.truth(demonstrator=0) if scripted else None

    @cached_property
    def selection(self) -> Selection:
        ids = [each.id for each in self._partition.forget[self.scenario.testbed.node_names[0]]]
        return partition.selection(self.scenario, self.judge.node.world, ids)

    def delete(self, fleet: InProcessTestbed, method: str) -> None:
        fleet.fleet.sync()
        fleet.client.delete(self.selection, method, token="experiment")

    @cached_property
    def _partition(self) -> partition.Partition:
        return partition.deal(self.scenario, self.judge.node.world)

    def _folder(self, arm: Arm) -> Path:
        if arm in ("before", "none", "counterfactual"):
            return self.folder / arm
        return self.folder / f"{arm}-{self.scenario.treatment(arm == 'rewind')}"

    def _testbed(self, folder: Path) -> Testbed:
        return self.scenario.testbed.model_copy(update={"state_dir": folder, "journal": folder})

    def _open(self, folder: Path) -> InProcessTestbed:
        """Time stands still, so that neither a slow machine nor a break changes a result."""
        return InProcessTestbed(self._testbed(folder), self.scenario.config_folder, lambda: 0.0)

    def _seeded(self, arm: Arm, *dealt: partition.Dealt) -> InProcessTestbed:
        fleet = self._open(self._folder(arm))
        if not fleet.ledger.round and not fleet.ledger.requests():
            for node, trajectories in (each for hands in dealt for each in hands.items()):
                keep(fleet.fleet.testbed, node, (("partition", each) for each in trajectories))
        return fleet

    def _counterfactual(self) -> InProcessTestbed:
        """The forget set never arrives. A client or a task is deleted before the first round."""
        fleet = self._seeded("counterfactual", self._partition.retained)
        if self.scenario.granularity != "trajectory":
            self.delete(fleet, "mute")
        fleet.run_to(self.scenario.rounds + self.scenario.after)
        return fleet

    def _untreated(self) -> InProcessTestbed:
        fleet = self.branch("none")
        fleet.run_to(self.scenario.rounds + self.scenario.after)
        return fleet

    def _treated(self, method: Arm) -> Outcome:
        """If it was cut off it starts again, or its uplink and rollouts would be miscounted."""
        folder, scenario = self._folder(method), self.scenario
        shutil.rmtree(folder, ignore_errors=True)
        fleet = self.branch(folder.name)
        fleet.fleet.sync()
        meter, advice = RolloutMeter(fleet), fleet.client.dry_run(self.selection, method)
        self.delete(fleet, method)
        fleet.settle()
        audits = fleet.client.receipt(1).robot_use or RobotUse()
        watched = fleet.ledger.timeline()[fleet.ledger.requests()[0].version + 1 :]
        until_closed = audits.rollouts + sum(row.rollouts for row in watched)
        # A request that erased again is still judged as long after its close as any other.
        audited = fleet.ledger.requests()[0].attempt.audited_version or fleet.ledger.version
        closed = fleet.ledger.count("round") - fleet.ledger.count("round", after=audited)
        fleet.run_to(closed + scenario.after - scenario.testbed.deletion.watch_rounds)
        fleet.run_to(scenario.rounds + scenario.after)
        regain = meter.regain(self.outcome("before").measurement.sr, self.judge)
        found: dict[str, object] = {
            "regain": regain,
            "advice": advice,
            "until_closed": until_closed,
        }
        if method == "mute" and (erased := fleet.ledger.requests()[0].attempt.erased_version):
            adapter = fleet.ledger.files.version(erased)
            found["erased"] = self.judge.measure(adapter, ForgetSet([], []), self.target)
        return self._judged(fleet).model_copy(update=found)

    def _judged(self, fleet: InProcessTestbed) -> Outcome:
        ledger, doomed = fleet.ledger, {entry.id for entry in self.forget_set.members}
        nodes = [agent.node for agent in fleet.agents.values()]
        if self.scenario.granularity == "client":
            nodes = nodes[1:]
        tasks = self.judge.node.mix
        data = [
            e for n in nodes for e in n.training_set() if e.id not in doomed and e.task in tasks
        ]
        return Outcome(
            version=ledger.version,
            measurement=self.judge.measure(deployed(fleet), self.forget_set, self.target),
            rounds=ledger.count("round"),
            collected_share=sum(e.origin == "collected" for e in data) / max(1, len(data)),
            receipt=fleet.client.receipt(1) if ledger.requests() else None,
            returned=self._returned([node.store for node in nodes]),
        )

    def _returned(self, stores: list[Store]) -> dict[str, Returned]:
        if not (carries_it := self._truth):
            return {}
        found = {"clean": Returned(), "carriers": Returned()}
        for store in stores:
            entries = {entry.id: entry for entry in store.entries()}
            recorded = (entry for entry in entries.values() if not entry.relabelled)
            for entry in (e for e in recorded if e.state == "quarantined" or e.released_by):
                counts = found["carriers" if carries_it(store.load(entry)) else "clean"]
                counts.quarantined += 1
                counts.released += entry.state == "active"
                copy = entries.get(entry.replaced_by or "")
                if copy and copy.relabelled and copy.state == "active":
                    counts.relabelled += 1
                    counts.relabelled_with_habit += carries_it(store.load(copy))
        return found


def deployed(fleet: InProcessTestbed) -> Adapter:
    return fleet.ledger.files.version(fleet.ledger.version)


def _share(source: str, target: str) -> None:
    """Tensor files are replaced and never changed, so branches can share them."""
    (os.link if source.endswith(".safetensors") else shutil.copy2)(source, target)
