import itertools

import numpy as np
import pytest

from coordinator.ledger.ledger import Ledger
from coordinator.method.contributions import CHANGE, PART, Contributions
from coordinator.method.influence import Step, replay
from coordinator.protocol.wire.messages import Arrival, Counts


def arrival(trained_from, weight, collected_under=None):
    return Arrival(trained_from=trained_from, collected_under=collected_under, weight=weight)


def trained(beta, **nodes):
    """A round. Each node has its share, its size, and perhaps its cohort changes."""
    parts = [(share, size, 0, 0) for share, size, *_ in nodes.values()]
    changes = [(at, *change) for at, each in enumerate(nodes.values()) for change in each[2:]]
    arrays = np.array(parts, PART), np.array(changes, CHANGE)
    return Step("round", beta, Contributions(tuple(nodes), *arrays))


def test_a_worked_example():
    """Node a has 10 demonstrations, and 10 to forget from the second round. Node b has 20."""
    steps = [
        trained(1.0, a=(1 / 3, 10), b=(2 / 3, 20)),
        # The forget set enters: γ = 1.
        trained(0.8, a=(0.5, 20), b=(0.5, 20)),
        # b collects 10 under version 2, each 0.6. Data: (10 + 6) / 50 = 0.32.
        # γ = 0.5 × 1 + 0.5 × 0.32 = 0.66.
        trained(0.5, a=(0.4, 20), b=(0.6, 30, (2, 10))),
        # a is away. b collects 10 more, each 0.396. Data: (6 + 3.96) / 40 = 0.249.
        # γ = 0.75 × 0.66 + 0.25 × 0.249 = 0.55725.
        trained(0.25, b=(1.0, 40, (3, 10))),
        # The forget set is sealed, and the echo stays. Data: 9.96 / 50 = 0.1992.
        # γ = 0.8 × 0.55725 + 0.2 × 0.1992 = 0.48564.
        trained(0.2, a=(0.2, 10), b=(0.8, 40)),
    ]
    gamma = replay(steps, {"a": [arrival(1, 10)]}, sealed_at=4, eta=0.6)
    assert gamma == pytest.approx([0, 0, 1, 0.66, 0.55725, 0.48564])


def test_data_whose_update_was_never_merged_shaped_nothing():
    steps = [trained(1.0, b=(1, 5))] * 2
    steps.append(trained(0.5, a=(1, 5)))
    assert replay(steps, {"a": [arrival(0, 3), arrival(2, 1)]}, sealed_at=2, eta=0.6) == [0] * 4


def test_a_node_that_trained_on_nothing_brings_nothing_in():
    steps = [trained(1.0, a=(0, 0), b=(1, 5)), trained(0.5, a=(0.5, 5), b=(0.5, 5))]
    steps.append(trained(0.5, a=(0, 0), b=(1, 5)))
    assert replay(steps, {"a": [arrival(0, 3)]}, sealed_at=9, eta=0.6) == [0, 0, 1, 0.5]


def test_an_erasure_carries_influence_over_and_a_restart_drops_it():
    training = trained(0.5, a=(1, 4))
    steps = [training, training, Step("erasure"), Step("restart"), training]
    gamma = replay(steps, {"a": [arrival(0, 1)]}, sealed_at=5, eta=0.6)
    assert gamma == [0, 1, 0.625, 0.625, 0, 1]


@pytest.mark.parametrize("seed", range(25))
def test_the_ledgers_replay_agrees_with_scoring_every_trajectory_in_every_round(seed, tmp_path):
    rng = np.random.default_rng(seed)
    ledger, adapter = Ledger(tmp_path), {"w": np.zeros(1, np.float32)}
    ledger.add_version("initial", adapter)
    eta, sealed_at = rng.uniform(0.1, 1), int(rng.integers(3, 12))
    data = {node: [] for node in "abc"}
    arrivals = {node: [] for node in data}
    for node in data:
        ledger.enrol(node, "store")
    gamma = [0.0]
    for base in range(12):
        present = [node for node in data if rng.random() < 0.7] or ["a"]
        for node, under in itertools.product(present, (None, base)):
            for _ in range(rng.integers(1, 4)):
                forget = base < sealed_at and rng.random() < 0.08
                data[node].append({"under": under, "forget": forget, "weight": 1.0})
                if forget:
                    arrivals[node].append(arrival(base, 1, under))
        for item in itertools.chain(*data.values()):
            if item["forget"] and base >= sealed_at:
                item["weight"] = 0.0
            elif not item["forget"] and item["under"] is not None and rng.random() < 0.05:
                item["weight"] *= rng.choice([0, 0.5])

        training = [item for node in present for item in data[node] if item["weight"]]
        scores = [
            1 if item["forget"] else 0 if item["under"] is None else eta * gamma[item["under"]]
            for item in training
        ]
        mean, beta = np.average(scores, weights=[item["weight"] for item in training]), rng.random()
        enters = not any(gamma) and any(item["forget"] for item in training)
        gamma.append(1.0 if enters else (1 - beta) * gamma[-1] + beta * mean)

        counts = {}
        for node in present:
            weights = {}
            for item in data[node]:
                weights[item["under"]] = weights.get(item["under"], 0) + item["weight"]
            counts[node] = Counts(demonstrations=weights.pop(None), cohorts=weights)
        ledger.add_version("round", adapter, beta=beta, counts=counts)

    assert replay(ledger.steps(), arrivals, sealed_at, eta) == pytest.approx(gamma)


def test_a_rewind_has_the_influence_of_its_source(tmp_path):
    ledger, adapter = Ledger(tmp_path), {"w": np.zeros(1, np.float32)}
    ledger.enrol("a", "store")
    ledger.add_version("initial", adapter)
    for source in (None, None, None, 2, None, 1, None):
        if source is None:
            ledger.add_version("round", adapter, beta=0.5, counts={"a": Counts(demonstrations=4)})
        else:
            ledger.add_version("rewind", adapter, request=1, source=source)
    gamma = replay(ledger.steps(), {"a": [arrival(1, 1)]}, sealed_at=9, eta=0.6)
    # The forget set had entered by version 2. It had not by version 1, so it enters again.
    assert gamma == [0, 0, 1, 0.625, 1, 0.625, 0, 1]


def test_the_pace_is_that_of_the_last_five_normal_rounds(tmp_path):
    ledger, adapter = Ledger(tmp_path, clock=lambda: 0.0), {"w": np.zeros(1, np.float32)}
    ledger.add_version("initial", adapter)
    assert ledger.pace() is None
    for number in range(1, 8):
        ledger.add_version("round", adapter, beta=number / 10, started_s=-number)
        ledger.add_version("repair", adapter, beta=1, started_s=-100)
    assert ledger.pace() == pytest.approx((0.5, 5))
