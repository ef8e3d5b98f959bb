"""How a node and the coordinator behave when a budget says to rest."""

import shutil
from collections import Counter
from contextlib import contextmanager

import pytest
from support import Lab

from coordinator.cli import views
from coordinator.method import aggregation
from coordinator.protocol.wire import commands
from coordinator.protocol.wire.messages import Erase, Resting, Train
from coordinator.protocol.wire.power_status import PowerStatus
from coordinator.report.tables import remarks


class Allowance:
    """A budget that the test tops up. A unit of any work costs a joule."""

    def __init__(self, units, spare=True):
        self.left, self.spare = units, spare
        self.done, self.spent, self.working = Counter(), Counter(), False

    def admit(self, work, wanted, request=None, spare=False):
        return 0 if spare and not self.spare else min(wanted, self.left)

    @contextmanager
    def doing(self, work, units, request=None):
        assert not self.working
        self.left -= units
        self.done[work] += units
        self.spent[request] += units
        self.working = True
        yield
        self.working = False

    def joules(self, request):
        return self.spent[request]

    def status(self):
        reason, deferred = None if self.left else "used up", None if self.spare else "none spare"
        return PowerStatus(source="replay", simulated=True, reason=reason, deferred=deferred)


def limit(lab, node, units, **options):
    budget = lab.agents[node].node.pace.budget = Allowance(units, **options)
    return budget


def test_a_round_goes_on_without_a_resting_node_and_status_says_why(lab, capsys):
    limit(lab, "node-2", 0)
    seen = lab.spy()
    lab.run(1)
    assert [node for node, call, _ in seen if isinstance(call, Train)] == ["node-1", "node-3"]
    views.status(lab.client.status())
    printed = capsys.readouterr().out
    assert "node-2 (simulated) rests: used up." in printed
    assert "replay (simulated)" in printed


def test_a_node_that_collection_exhausts_trains_first_next_time(lab):
    lab.run(1)
    budget, seen = limit(lab, "node-2", 3), lab.spy()
    lab.run(1)
    assert budget.done == {"rollout": 3}
    budget.left = 5
    lab.run(1)
    rested, update = (r for node, call, r in seen if node == "node-2" and isinstance(call, Train))
    assert isinstance(rested, Resting)
    assert (update.counts.attempts, budget.done["rollout"]) == (0, 3)
    assert 0 < budget.done["step"] <= 4
    merged = list(lab.ledger.steps())[-1].contributions
    assert merged.parts["share"][merged.nodes.index("node-2")] > 0
    assert not lab.fleet.problems


def test_sealing_and_purging_do_not_wait_for_budget(lab):
    budget = limit(lab, "node-1", 0)
    lab.delete("client", "node-1")
    lab.settle()
    assert lab.store("node-1").counts().keys() == {"sealed"}
    lab.time += 3601
    lab.settle()
    assert (lab.store("node-1").entries(), budget.done) == ([], {})
    assert "node-1 absent or resting" in lab.receipt()["reasons"][0]


@pytest.mark.slow
@pytest.mark.soak
def test_a_deletion_in_small_portions_repeats_no_work_while_rounds_go_on(lab, tmp_path):
    steady = Lab(shutil.copytree(lab.folder, tmp_path / "steady"))
    plenty = limit(steady, "node-1", 10**6)
    steady.delete("client", "node-1")
    steady.settle()

    budget, seen = limit(lab, "node-1", 0), lab.spy()
    lab.delete("client", "node-1")
    for _ in range(plenty.done.total() // 3):
        budget.left = 4
        lab.run(1 if lab.receipt()["stage"] == "erase" else 0)
    receipt = lab.receipt()
    assert receipt["stage"] == "closed"
    canaries = sum(each["rollouts"] for each in steady.receipt()["canaries"])
    missed = canaries - sum(each["rollouts"] for each in receipt["canaries"])
    assert budget.done + Counter(rollout=missed) == plenty.done
    assert receipt["joules"] == receipt["nodes"]["node-1"]["joules"] == budget.done.total()
    assert (receipt["joules_simulated"], receipt["nodes"]["node-2"]["joules"]) == (True, None)
    bases = [aggregation.flatten(call.adapter) for _, call, _ in seen if isinstance(call, Erase)]
    assert len(bases) > 2
    assert all((base == bases[0]).all() for base in bases)
    erased = receipt["versions"]["erased"]
    assert erased > 6
    collected = [e for e in lab.store("node-2").entries() if e.trainable and e.version]
    assert all(entry.version > erased or entry.released_by for entry in collected)


def test_an_erasure_that_rests_between_other_jobs_gives_the_same_adapter(lab):
    lab.delete("trajectory", next(e.id for e in lab.store("node-1").entries() if e.member))
    lab.advance_to("erase")
    agent, before = lab.agents["node-1"], lab.ledger.files.version(4)
    panel = lab.ledger.panel(lab.ledger.requests())
    job = Erase(epoch=agent.epoch, request=1, adapter=before, panel=panel, shaped_from=1)
    whole, budget, rests = agent.handle(job), limit(lab, "node-1", 1), 0
    while isinstance(reply := agent.handle(job), Resting):
        agent.node.policy.head.load(agent.node.policy.head.blank(seed=rests))
        budget.left, rests = 1, rests + 1
    assert rests == budget.done.total() - 1 > 3
    assert (aggregation.flatten(reply.adapter) == aggregation.flatten(whole.adapter)).all()


@pytest.mark.slow
def test_recollection_waits_for_spare_budget_and_outlasts_the_request(lab):
    lab = lab.reconfigured(release=False)
    budget = limit(lab, "node-2", 10**6, spare=False)
    lab.delete("client", "node-1")
    lab.settle()
    receipt = lab.receipt()
    deferred, other = receipt["nodes"]["node-2"], receipt["nodes"]["node-3"]
    assert (receipt["stage"], deferred["recollected"], other["owed"]) == ("closed", 0, 0)
    assert deferred["owed"] == deferred["quarantined"] > 0
    told = f"node-2 (simulated) defers {deferred['owed']} re-collections: none spare."
    assert told in remarks(lab.client.status())

    budget.spare, lab.time = True, lab.time + 10
    lab.command(commands.SetPaused(paused=True))
    lab.settle()
    assert lab.receipt() == receipt
    lab.command(commands.SetPaused(paused=False))
    lab.settle()
    finished = lab.receipt()["nodes"]["node-2"]
    assert (finished["owed"], finished["recollected"]) == (0, deferred["quarantined"])
    assert finished["joules"] == deferred["joules"] + deferred["owed"]
    entries = {entry.id: entry for entry in lab.store("node-2").entries()}
    for entry in entries.values():
        if entry.state == "quarantined":
            replacement = entries[entry.replaced_by]
            assert replacement.task == entry.task
            assert replacement.version > receipt["versions"]["erased"]


@pytest.mark.parametrize("granularity", ["client", "task"])
@pytest.mark.slow
def test_the_model_never_runs_outside_admitted_work(lab, granularity):
    def guard(budget, function):
        def guarded(*arguments):
            assert budget.working
            return function(*arguments)

        return guarded

    for name, agent in lab.agents.items():
        budget, policy = limit(lab, name, 10**6), agent.node.policy
        for method in ("act", "encode", "step_loss"):
            setattr(policy, method, guard(budget, getattr(policy, method)))
    lab.run(1)
    lab.delete(granularity, "node-1" if granularity == "client" else "red")
    lab.settle()
    assert (lab.receipt()["stage"], lab.fleet.problems) == ("closed", {})
