"""The influence model, and the search against trying every schedule."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from coordinator.method.scheduling.forecast import Forecaster, Member, Situation
from coordinator.method.scheduling.search import MORE_REPAIRS, schedule
from coordinator.method.scheduling.state import Dynamics
from coordinator.protocol.config.testbed import Deletion, Training
from coordinator.protocol.wire.power_status import Prices

QUICK = Prices(step_s=0.01, rollout_s=0.01, watts=10)


def member(name, forget=0, prices=QUICK):
    return Member(name, forget, trains=True, size=30, influence=0.5, exposed=100, prices=prices)


def situation(*members, seconds=1e6, **config):
    members = members or (member("a", 90), member("b", 5), member("c"))
    deletion = Deletion(**{"subspace_rank": 4} | config)
    return Situation(members, deletion, Training(), 0.1, 2.0, seconds)


def test_a_round_by_hand():
    dynamics = Dynamics(np.array([0.75, 0.25]), np.array([0.5, 0.2]), 0.2, 0.6, leakage=0.1)
    state = np.array([0.8, 0.4, 0.5, 0.0])  # The merged adapter has 0.7.
    assert dynamics.transition(["train", "repair"]) @ state == pytest.approx([0.66, 0.56, 0.46, 0])
    assert dynamics.transition(["repair", "pause"]) @ state == pytest.approx([0.66, 0.66, 0.5, 0])
    assert dynamics.transition(["contain", "audit"]) @ state == pytest.approx([0.8, 0.4, 0.05, 0])


def test_the_spectral_radius_is_the_rate_at_which_influence_decays():
    dynamics = Dynamics(np.array([0.75, 0.25]), np.array([0.5, 0.2]), 0.2, 0.6, leakage=0.1)
    state, matrix = np.ones(4), dynamics.transition(["train", "train"])
    late = np.linalg.matrix_power(matrix, 300) @ state
    assert dynamics.spectral_radius(state) == pytest.approx((matrix @ late)[0] / late[0])
    idle = replace(dynamics, fresh=np.zeros(2))
    assert idle.spectral_radius(state) == pytest.approx(1)
    assert idle.spectral_radius(np.array([1, 1, 0, 0])) == pytest.approx(0.8)


def random_situation(rng):
    members = [
        Member(
            name=f"node-{index}",
            forget=float(rng.integers(1, 100)) if index == 0 or rng.random() < 0.7 else 0.0,
            trains=index > 0 or rng.random() < 0.7,
            size=rng.uniform(5, 200),
            influence=rng.random(),
            exposed=rng.uniform(0, 300),
            prices=Prices(
                step_s=rng.uniform(0.001, 0.05),
                rollout_s=rng.uniform(0.001, 0.05),
                duty=rng.choice([1, 0.3, 0.05]),
                spare_s=rng.choice([0, 1, 1000]),
            ),
        )
        for index in range(rng.integers(2, 7))
    ]
    config = Deletion(
        uplink_budget=rng.uniform(8, 40),
        max_irr=rng.uniform(0.05, 0.6),
        max_sr_drop=rng.uniform(0.005, 0.1),
        repair_rounds=0,
        subspace_rank=0,
    )
    return Situation(members, config, Training(), rng.uniform(0, 0.4), 2.0, rng.uniform(300, 3000))


def test_the_search_finds_what_trying_every_schedule_does():
    feasible = cut_by_the_deadline = 0
    for seed in range(150):
        case = random_situation(np.random.default_rng(seed))
        forecaster, config = Forecaster(case), case.config
        everything = [
            forecaster.forecast(team, 0, repairs)
            for size in range(len(forecaster.holders) + 1)
            for team in combinations(forecaster.holders, size)
            for repairs in range(MORE_REPAIRS + 1)
        ]
        but_for_time = [
            each
            for each in everything
            if each.uplink_adapters <= config.uplink_budget
            and each.residue <= config.max_irr
            and each.sr_drop <= config.max_sr_drop
        ]
        allowed = [each for each in but_for_time if each.seconds <= case.seconds_left]
        found = schedule(case)
        assert (found.infeasible is None) == bool(allowed), seed
        if allowed:
            assert found in allowed, seed
            assert found.uplink_adapters == min(each.uplink_adapters for each in allowed), seed
        feasible += bool(allowed)
        cut_by_the_deadline += 0 < len(allowed) < len(but_for_time)
    assert 30 < feasible < 120
    assert cut_by_the_deadline >= 5


def test_a_holder_of_almost_nothing_is_spared_its_erasure():
    found = schedule(situation())
    # Scratch adapters, two witnesses, the probe, overhead, an erasure, its subspace and a repair.
    assert (found.erasers, found.uplink_adapters) == (("a",), 3 + 1 + 1 + 0.5 + 1 + 2 + 3)
    assert schedule(situation(max_irr=0.06)).erasers == ("a", "b")


def test_a_node_without_energy_neither_repairs_nor_erases_if_another_can():
    drained = QUICK.model_copy(update={"duty": 0.1, "spare_s": 0.0})
    found = schedule(situation(member("a", 50, drained), member("b", 50), max_irr=0.6))
    assert (found.erasers, found.repairers) == (("b",), ("b",))


def test_a_tight_budget_gives_up_the_subspace_before_the_erasure():
    found = schedule(situation(uplink_budget=10))
    assert (found.erasers, found.subspace_rank, found.infeasible) == (("a",), 0, None)


@pytest.mark.parametrize(
    ("case", "named"),
    [
        (
            situation(uplink_budget=6),
            "uplink_budget is 6 adapters, and the full schedule takes 11.5",
        ),
        (situation(uplink_budget=1), "uplink_budget"),
        (situation(seconds=20), "deadline leaves 20 s"),
        (situation(max_sr_drop=0), "max_sr_drop"),
        (situation(leakage_target=1, max_irr=0.04), "max_irr"),
        (situation(max_erasures=0), "max_irr"),
        (situation(eta=1), "spectral radius"),
    ],
)
def test_an_infeasible_request_names_its_constraint(case, named):
    assert named in schedule(case).infeasible
