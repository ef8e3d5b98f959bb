"""What a dry run says of each method, and what the report says of the success rate."""

import shutil

import pytest
from support import Lab, trained

from coordinator.cli import views
from coordinator.fleet.recollection import Recollection
from coordinator.ledger.ledger import Ledger
from coordinator.method import recovery
from coordinator.protocol.wire.messages import Selection, Tally
from coordinator.report.page import page


def rounds(*hits, of=100):
    return [Tally(hits=each, rollouts=of) for each in hits]


def dry_run(lab, granularity="client", target="node-1", method="mute"):
    return lab.client.dry_run(Selection(granularity=granularity, targets=(target,)), method)


def with_successes(monkeypatch, *hits, of=100):
    """The ledger's last rounds, as if so many of their rollouts had succeeded."""
    real = Ledger.timeline

    def timeline(ledger):
        rows = real(ledger)
        last = zip(rows[-len(hits) :], hits, strict=True)
        return rows[: -len(hits)] + [row._replace(rollouts=of, successes=n) for row, n in last]

    monkeypatch.setattr(Ledger, "timeline", timeline)


@pytest.mark.parametrize(
    ("history", "loss", "rollouts"),
    [
        (rounds(100, 100, 100), "nothing", 0),
        (rounds(90, 95, 70), "nothing", 0),
        (rounds(30, 50, 74, 75, 80), "success", 300),
        ([Tally(), *rounds(30), Tally(), *rounds(80)], "success", 100),
        (rounds(50, 56), "unclear", 100),
        (rounds(4, 4, of=4), "unclear", 0),
        (rounds(100), "unclear", None),
        ([], "unclear", None),
    ],
)
def test_what_going_back_loses_and_how_long_that_took_to_learn(history, loss, rollouts):
    found = recovery.if_repeated(history)
    assert (recovery.loss(found), found.rollouts) == (loss, rollouts)


def test_small_rounds_are_pooled_so_that_one_lucky_round_regains_nothing():
    found = recovery.observed(rounds(0, 20, 20, 20, 20, of=24), rounds(6, 24, 6, 6, 6, of=24))
    assert (found.before, found.after) == tuple(rounds(80, 42, of=96))
    assert found.rollouts is None
    assert recovery.observed(rounds(80), rounds(40, 60, 78)).rollouts == 200
    assert recovery.observed([], rounds(80)).rollouts is None


@pytest.mark.parametrize(
    ("later", "back"),
    [(rounds(75), True), (rounds(74), False), (rounds(90, 40), False), (rounds(9, of=9), False)],
)
def test_the_success_rate_is_back_only_by_the_newest_rounds_and_enough_rollouts(later, back):
    assert recovery.is_back(rounds(20, 80), later) == back


@pytest.mark.slow
def test_re_collection_ends_once_the_success_rate_is_back(lab, monkeypatch):
    lab = lab.reconfigured(release=False, recollect_rollouts=1)
    lab.delete("client", "node-1")

    def offered(lab, hits):
        """What is owed and what was replaced, after a chance to replace one more on each node."""
        monkeypatch.undo()
        with_successes(monkeypatch, 80, 0, 0, 0, hits)
        Recollection(lab.fleet).offer(idle=True)
        nodes = lab.receipt()["nodes"].values()
        return [sum(node[count] for node in nodes) for count in ("owed", "recollected")]

    lab.advance_to("audit")
    owed, replaced = offered(lab, 20)
    assert owed > 2
    assert offered(lab.reconfigured(release=False, recollect_rollouts=0, recollect_all=True), 80)[0]
    lab = lab.reconfigured(release=False)
    assert offered(lab, 80) == [0, replaced]


def test_a_rewind_is_recommended_when_it_loses_nothing_and_the_default_stays(lab, monkeypatch):
    with_successes(monkeypatch, 100, 100)
    run = dry_run(lab)
    rewind = run.methods["rewind"]
    assert (run.method, run.recommended, rewind.loses_nothing) == ("mute", "rewind", True)
    assert list(run.methods) == ["mute", "retrain", "rewind"]
    assert (
        rewind.loses == "4 round(s) of training since version 0, and what 200 rollouts collected."
    )
    said = views.dry_run(run)
    assert "Recommended: rewind. A rewind loses nothing in success rate" in said
    assert "give --method rewind" in said
    asked = dry_run(lab, method="rewind")
    assert (asked.methods, asked.plan) == (run.methods, None)
    assert "give --method" not in views.dry_run(asked)


def test_an_erasure_is_recommended_when_the_fleet_has_gained_unless_it_cannot_work(
    lab, monkeypatch
):
    with_successes(monkeypatch, 40, 90)
    run = dry_run(lab)
    rewind = run.methods["rewind"]
    assert (run.recommended, rewind.loses_nothing, rewind.regain.rollouts) == ("mute", False, 100)
    assert "was 0.40" in run.reason and "is 0.90 now" in run.reason and "chance" not in run.reason
    assert "about 100 rollouts" in views.dry_run(run)
    run = dry_run(lab.reconfigured(uplink_budget=1))
    assert (run.recommended, "meets your limits" in run.reason) == ("rewind", True)


@pytest.mark.parametrize(("hits", "method"), [((3, 3), "rewind"), ((2, 3), "mute")])
def test_a_few_rollouts_show_neither_a_loss_nor_that_there_is_none(lab, monkeypatch, hits, method):
    with_successes(monkeypatch, *hits, of=4)
    run = dry_run(lab)
    assert (run.recommended, run.methods["rewind"].loses_nothing) == (method, False)
    assert "nor ruled out" in run.reason or "may be chance" in run.reason


@pytest.mark.parametrize(("away", "version"), [((), 3), (("node-1",), 0)])
def test_the_forecast_of_a_rewind_is_what_it_then_does(lab, away, version):
    """Of a late rollout, or of a client that is away and so cannot say when its data arrived."""
    late = next(e for e in trained(lab, "node-1", "collected") if e.version == 3)
    what = ("client", "node-1") if away else ("trajectory", late.id)
    for node in away:
        lab.unplug(node)
    option = dry_run(lab, *what).methods["rewind"]
    assert (lab.ledger.requests(), option.rewinds_to) == ([], version)
    assert option.loses_nothing == (not away)
    lab.delete(*what, method="rewind")
    lab.advance_to("repair")
    for node in away:
        lab.plug_in(node)
    lab.settle()
    receipt = lab.client.receipt(1)
    watched = sum(row.rollouts for row in lab.ledger.timeline()[5:])
    assert (receipt.rewound_to, lab.ledger.count("repair")) == (version, option.repair_rounds)
    assert option.rollouts == receipt.robot_use.rollouts + watched
    assert option.recollection.rollouts == receipt.robot_use.recollection.rollouts == 0


def test_mutes_cost_is_its_plans_and_only_it_collects_again(lab):
    run = dry_run(lab)
    mute, retrain, use = run.methods["mute"], run.methods["retrain"], run.plan.robot_use
    assert mute.rollouts == use.rollouts + 2 * 2 * 4
    assert (mute.recollection, mute.repair_rounds) == (use.recollection, run.plan.repair_rounds)
    assert (mute.recollection.rollouts > 0, mute.regain) == (True, None)
    assert (retrain.recollection.rollouts, retrain.repair_rounds) == (0, 4)
    lab.unplug("node-1")
    assert dry_run(lab).methods["mute"].rollouts == mute.rollouts


def test_data_that_shaped_nothing_costs_nothing(tmp_path):
    run = dry_run(Lab.create(tmp_path))
    assert run.recommended == "mute"
    assert {(e.rollouts, e.loses_nothing) for e in run.methods.values()} == {(0, True)}


def test_only_a_rewind_can_follow_a_failed_request(lab, monkeypatch):
    with_successes(monkeypatch, 40, 90)
    lab = lab.reconfigured(uplink_budget=0)
    lab.delete("client", "node-1")
    lab.settle()
    run = dry_run(lab, method="rewind")
    assert (list(run.methods), run.recommended) == (["rewind"], "rewind")
    assert (run.methods["rewind"].rewinds_to, "request 1" in run.reason) == (0, True)


def test_a_wiped_holder_leaves_nothing_to_erase_with(lab, monkeypatch):
    with_successes(monkeypatch, 40, 90)
    shutil.rmtree(lab.testbed.node_dir("node-1"))
    run = dry_run(Lab(lab.folder))
    assert (run.recommended, "out of reach" in run.reason) == ("rewind", True)


@pytest.mark.parametrize("method", ["rewind", pytest.param("mute", marks=pytest.mark.slow)])
def test_the_report_sets_the_method_beside_a_rewind(lab, method):
    lab.delete("client", "node-1", method=method)
    assert lab.client.history().requests[0].courses == []
    lab.settle()
    history, made = lab.client.history(), [row.tally for row in lab.ledger.timeline()]
    own, *others = history.requests[0].courses
    assert (own.method, own.estimated) == (method, False)
    assert (own.before.rollouts, own.before.hits) == (24, made[3].hits + made[4].hits)
    assert (own.after.rollouts, own.after.hits) == (16, made[-2].hits + made[-1].hits)
    estimates = [(each.method, each.after, each.before) for each in others]
    assert estimates == [("rewind", made[3], made[4])] * (method == "mute")
    html = page(history, {})
    assert f"{own.after.rate:.2f} of 16" in html
    assert ("rewind (estimated)" in html) == (method == "mute")
