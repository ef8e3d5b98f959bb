from statistics import NormalDist

import numpy as np
import pytest

from coordinator.protocol.config import Deletion
from coordinator.protocol.messages import Attack, Findings, Tally
from coordinator.requests import Measurement
from coordinator.statistics import detectable, leakage, regeneration
from coordinator.verdict import objections
from edge_runtime.unlearning.audit import area_under_curve


def tally(rate, rollouts=400):
    return Tally(hits=round(rate * rollouts), rollouts=rollouts)


def measured(fsr, sr=1.0, auc=0.5, rollouts=400, samples=200):
    attack = Attack(auc=auc, members=samples, non_members=samples)
    findings = Findings(fsr=tally(fsr, rollouts), attack=attack)
    return Measurement(success=tally(sr), findings={"holder": findings})


def test_irr_is_the_share_of_the_way_back_from_the_floor():
    irr = regeneration(before=tally(0.5), after=tally(0.2), floor=tally(0.1))
    assert irr.value == pytest.approx(0.25)
    assert 0.1 < irr.low < irr.value < irr.high < 0.4
    assert regeneration(tally(0.5), tally(0.0), tally(0.1)).value == 0


def test_irr_is_undefined_without_a_behaviour_of_the_forget_sets_own():
    assert regeneration(before=tally(0.52), after=tally(0.5), floor=tally(0.5)) is None


def test_the_irr_interval_covers_the_true_value():
    rng = np.random.default_rng(0)
    rates = [[tally(rng.binomial(400, p) / 400) for p in (0.5, 0.2, 0.1)] for _ in range(200)]
    covered = [(irr := regeneration(*each)).low <= 0.25 <= irr.high for each in rates]
    assert 0.9 < np.mean(covered) < 0.99


def test_the_bli_interval_covers_chance_for_a_model_that_leaks_nothing():
    rng = np.random.default_rng(0)

    def attack(members, others):
        auc = area_under_curve(rng.random(members), rng.random(others))
        return Attack(auc=auc, members=members, non_members=others)

    estimates = [leakage([attack(60, 10), attack(20, 8)]) for _ in range(500)]
    assert 0.92 < np.mean([bli.low <= 0.5 <= bli.high for bli in estimates]) < 0.98


@pytest.mark.parametrize(
    ("after", "reason"),
    [
        (measured(0.02), None),
        (measured(0.02, sr=0.96), None),
        (measured(0.02, auc=0.9, samples=3), None),
        (measured(0.4), "came back"),
        (measured(0.05, rollouts=20), "cannot tell"),
        (measured(0.0, sr=0.9), "SR fell"),
        (measured(0.02, auc=0.7), "held-out"),
        (measured(0.02, auc=0.3), "held-out"),
        (measured(0.0, rollouts=0), "could not be measured"),
    ],
)
def test_verdicts(after, reason):
    found = objections(measured(0.5), measured(0.05), after, Deletion())
    assert len(found) == bool(reason)
    assert all(reason in each for each in found)


def test_seeing_nothing_in_a_few_rollouts_verifies_nothing():
    [reason] = objections(*[measured(0, rollouts=3)] * 3, Deletion())
    assert "cannot tell" in reason
    assert objections(*[measured(0, rollouts=12)] * 3, Deletion()) == []


def test_a_behaviour_that_appears_only_afterwards_fails():
    assert objections(measured(0.05), measured(0.05), measured(0.06), Deletion()) == []
    [reason] = objections(measured(0.05), measured(0.05), measured(0.4), Deletion())
    assert "FSR rose" in reason


def test_the_stated_power_is_the_chance_of_catching_a_leak_of_that_size():
    rng, attack = np.random.default_rng(0), Attack(auc=0.5, members=200, non_members=200)
    shift = 2**0.5 * NormalDist().inv_cdf(0.5 + detectable([attack]))
    aucs = [(rng.normal(shift, size=(200, 1)) > rng.normal(size=200)).mean() for _ in range(500)]
    caught = [leakage([attack.model_copy(update={"auc": auc})]).low > 0.5 for auc in aucs]
    assert np.mean(caught) == pytest.approx(0.8, abs=0.05)
