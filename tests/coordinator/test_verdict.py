from statistics import NormalDist

import numpy as np
import pytest

from coordinator.method.evidence import Evidence, Measurement
from coordinator.method.sampling import Sampler, most_rollouts
from coordinator.method.standout import standout
from coordinator.method.statistics import ERROR_RATE, Sample, detectable, leakage, regeneration
from coordinator.method.verdict import erasure_would_help, judge
from coordinator.protocol.config.testbed import Deletion
from coordinator.protocol.wire.messages import (
    Attack,
    Examined,
    Glimpses,
    Likeness,
    Resemblance,
    Retained,
    Sighting,
    Tally,
)
from edge_runtime.unlearning.membership import area_under_curve


def tally(rate, rollouts=400):
    return Sample(hits=round(rate * rollouts), rollouts=rollouts)


def measured(fsr, sr=1.0, like=0.0, error=0.02, auc=0.5, rollouts=400, samples=200):
    attack = Attack(auc=auc, members=samples, non_members=samples)
    findings = {"holder": Examined(resemblance=Resemblance(value=like, error=error), attack=attack)}
    return Measurement(success=tally(sr, rollouts), fsr=tally(fsr, rollouts), findings=findings)


def evidence(before, floor, after, stands_out="particular"):
    return Evidence(
        sightings={"holder": Sighting(size=20)},
        standouts={"holder": stands_out},
        before=before,
        floor=floor,
        after=after,
    )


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
    ("after", "behaviour", "utility", "reason"),
    [
        (measured(0.02), "removed", "kept", None),
        (measured(0.02, sr=0.96), "removed", "unclear", None),
        (measured(0.02, auc=0.9, samples=3), "removed", "kept", None),
        (measured(0.0, sr=0.9), "removed", "reduced", "no sign of the data"),
        (measured(0.4), "remains", "kept", "came back"),
        (measured(0.02, like=0.4), "remains", "kept", "still acts like them"),
        (measured(0.02, auc=0.7), "remains", "kept", "held-out"),
        (measured(0.02, auc=0.3), "remains", "kept", "held-out"),
        (measured(0.05, rollouts=20), "inconclusive", "unclear", "fsr_rollouts"),
        (measured(0.02, like=0.1, error=0.2), "inconclusive", "kept", "More recordings"),
        (measured(0.0, rollouts=0), "inconclusive", "unclear", "After 0 rollouts"),
    ],
)
def test_findings(after, behaviour, utility, reason):
    found = judge(evidence(measured(0.5, like=0.5), measured(0.05), after), Deletion())
    assert (found.behaviour, found.utility) == (behaviour, utility)
    assert [reason in each for each in found.reasons] == [True] * bool(reason)


@pytest.mark.parametrize(
    ("after", "behaviour", "again"),
    [
        (measured(0.4), "remains", True),
        (measured(0.15, rollouts=20), "inconclusive", True),
        (measured(0.05, rollouts=20), "inconclusive", False),
        (measured(0.4, sr=0.8), "remains", False),
        (measured(0.4, sr=0, rollouts=2), "inconclusive", False),
    ],
)
def test_a_habit_that_was_measured_is_erased_again_even_if_unproven(after, behaviour, again):
    seen = evidence(measured(0.5, like=0.5), measured(0.05), after)
    found = judge(seen, Deletion())
    assert (found.behaviour, erasure_would_help(seen, found, Deletion())) == (behaviour, again)


@pytest.mark.parametrize(("like", "behaviour"), [(0.19, "removed"), (0.23, "remains")])
def test_the_relearning_probe_objects_even_if_its_interval_reaches_under_the_limit(like, behaviour):
    seen = evidence(measured(0.5, like=0.5), measured(0.05), measured(0.02))
    seen.relearned = measured(0, like=like, error=0.05)
    assert judge(seen, Deletion()).behaviour == behaviour


@pytest.mark.parametrize(
    ("own", "scratch", "behaviour"),
    [
        (tally(0.14, 256), tally(0.05, 256), "remains"),
        (tally(0.07, 256), tally(0.01, 256), "removed"),
        (tally(0.25, 8), tally(0, 8), "removed"),
        (tally(0.03, 32), Tally(), "removed"),
    ],
    ids=["more", "a little more", "unproven", "next to none"],
)
def test_glimpses_count_only_beyond_those_of_the_scratch_adapter(own, scratch, behaviour):
    seen = evidence(measured(0.5, like=0.5), measured(0.05), measured(0.02))
    glimpses = {"glimpses": Glimpses(own=own, scratch=scratch)}
    seen.after.on_frames["holder"] = seen.after.on_frames["holder"].model_copy(update=glimpses)
    found = judge(seen, Deletion())
    assert found.behaviour == behaviour
    assert erasure_would_help(seen, found, Deletion()) == (behaviour == "remains")


def test_a_want_of_data_is_not_erased_again():
    seen = evidence(measured(0.5, like=0.5), measured(0.05), measured(0.15, rollouts=20))
    seen.standouts["other"], seen.sightings["other"] = "unknown", Sighting(size=0)
    assert not erasure_would_help(seen, judge(seen, Deletion()), Deletion())


@pytest.mark.parametrize(
    ("stands_out", "after", "behaviour"),
    [
        ("common", measured(0), "none_found"),
        ("particular", measured(0), "none_found"),
        ("particular", measured(0.4), "remains"),
        ("unknown", measured(0), "inconclusive"),
        ("common", measured(0, sr=0), "inconclusive"),
    ],
)
def test_with_nothing_seen_before_the_request(stands_out, after, behaviour):
    unseen = measured(0, sr=after.sr)
    assert judge(evidence(unseen, unseen, after, stands_out), Deletion()).behaviour == behaviour


@pytest.mark.parametrize(
    ("retained_alike", "sees", "planted", "expected"),
    [
        (0, True, None, "particular"),
        (0, False, 0.2, "unknown"),
        (20, False, 0.2, "common"),
        (20, True, None, "unknown"),
    ],
)
def test_only_a_positive_control_makes_a_forget_set_common(retained_alike, sees, planted, expected):
    def alike(hits):
        return Likeness(**dict.fromkeys(Likeness.model_fields, Tally(hits=hits, rollouts=20)))

    sighting = Sighting(size=50, own=alike(20), sees=sees, planted=planted)
    assert standout(sighting, [Retained(size=50, alike=alike(retained_alike))]) == expected


def audit_until_clear(rng, fsr, floor, sr_before, sr_after):
    """The real stopping rule and verdict, on coin flips. Also how many rollouts it added."""
    rates = {"before": (0.9, sr_before), "floor": (floor, 1), "after": (fsr, sr_after)}
    made = evidence(*(measured(0, rollouts=0) for _ in rates))
    sampler, extra = Sampler(made, Deletion(), most_rollouts(Deletion(), nodes=3, holders=1)), 0

    def roll(when, count, look):
        into = getattr(made, when)
        habit, success = (Tally(hits=rng.binomial(count, p), rollouts=count) for p in rates[when])
        into.fsr, into.success = (
            into.fsr.enlarged(habit, look),
            into.success.enlarged(success, look),
        )

    for when in "before", "after":
        roll(when, 72, look=False)
        into = getattr(made, when)
        into.success = into.success.model_copy(update={"extra": 0})
    while draw := sampler.for_baseline() or sampler.for_audit():
        roll(draw.when, draw.rollouts, draw.look)
        extra += draw.rollouts
    return judge(made, Deletion()), extra


@pytest.mark.parametrize("floor", [0, 0.05, 0.3])
def test_drawing_until_it_is_clear_seldom_passes_a_habit_at_the_limit(floor):
    rng = np.random.default_rng(0)
    found = [audit_until_clear(rng, floor + 0.1, floor, 1, 1)[0] for _ in range(400)]
    assert np.mean([not each.reasons for each in found]) <= ERROR_RATE


def test_drawing_until_it_is_clear_seldom_finds_a_fall_at_the_limit_and_finds_a_large_one():
    rng = np.random.default_rng(0)

    def reduced(after):
        found = [audit_until_clear(rng, 0, 0, 0.8, after)[0] for _ in range(300)]
        return np.mean([each.utility == "reduced" for each in found])

    assert (reduced(0.76) <= ERROR_RATE, reduced(0.5) >= 0.95) == (True, True)


def test_a_clear_answer_takes_only_the_floors_rollouts_and_the_audited_versions():
    found, extra = audit_until_clear(np.random.default_rng(0), 0, 0, 1, 1)
    assert (found.reasons, extra) == ([], 32)


def test_the_stated_power_is_the_chance_of_catching_a_leak_of_that_size():
    rng, attack = np.random.default_rng(0), Attack(auc=0.5, members=200, non_members=200)
    shift = 2**0.5 * NormalDist().inv_cdf(0.5 + detectable([attack]))
    aucs = [(rng.normal(shift, size=(200, 1)) > rng.normal(size=200)).mean() for _ in range(500)]
    caught = [leakage([attack.model_copy(update={"auc": auc})]).low > 0.5 for auc in aucs]
    assert np.mean(caught) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(
    ("size", "fsr", "found"), [(1, 0.09, "inconclusive"), (3, 0.09, "remains"), (1, 0.3, "remains")]
)
def test_a_small_excess_by_a_witness_of_one_recording_fails_without_proving_a_habit(
    size, fsr, found
):
    seen = evidence(measured(0.3, like=0.8), measured(0.01), measured(fsr))
    seen.sightings = {"holder": Sighting(size=size)}
    verdict = judge(seen, Deletion())
    assert (verdict.behaviour, erasure_would_help(seen, verdict, Deletion())) == (found, True)
    assert verdict.reasons
