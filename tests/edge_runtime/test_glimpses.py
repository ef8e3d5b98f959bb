"""When the count of glimpses stops. The peaks are dictated: the verdicts' tests have real ones."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import finish

from coordinator.method.statistics import difference
from coordinator.method.verdict import max_glimpses
from coordinator.protocol.config.testbed import Deletion
from edge_runtime.power.pacing import Pace
from edge_runtime.unlearning import audit, frames
from edge_runtime.unlearning.witness import Reading, Scale

LIMIT = max_glimpses(Deletion())


@pytest.fixture
def count(monkeypatch):
    """An adapter here is the share of its takes that are glimpses."""
    rng, loaded = np.random.default_rng(0), []
    head = SimpleNamespace(load=loaded.append, adapter=lambda: loaded[-1])
    node = SimpleNamespace(policy=SimpleNamespace(head=head), pace=Pace(None), seed=lambda *_: 0)
    monkeypatch.setattr(frames, "length", lambda *_: 20)
    monkeypatch.setattr(frames, "relabelled", lambda *_: float(rng.random() < loaded[-1]))

    def counted(own, scratch, score=0.0, probes=24):
        monkeypatch.setattr(audit, "split", lambda _: ([], [None] * probes))
        witness = SimpleNamespace(scratch=scratch, scale=Scale(8, 0, 1, 0, 0, 0))
        witness.read = lambda peak: Reading(score, peak)
        head.load(own)
        found = finish(audit.examine(node, None, witness, LIMIT))
        assert head.adapter() == own
        return found.glimpses

    return counted


@pytest.mark.parametrize(
    ("own", "scratch", "least", "most"),
    [(0.1, 0, 0.75, 1), (0.27, 0.12, 0.8, 1), (0.12, 0.12, 0, 0.02)],
)
def test_how_often_an_excess_is_shown(count, own, scratch, least, most):
    found = [count(own, scratch) for _ in range(100)]
    excesses = [difference(each.own, each.scratch) for each in found if each.scratch.rollouts]
    assert least <= sum(each.value > LIMIT and each.low > 0 for each in excesses) / 100 <= most


def test_a_plain_case_takes_one_batch_whatever_the_resemblance(count):
    none, every = count(0, 0), count(1, 0, score=0.9)
    assert (none.own.rollouts, none.scratch.rollouts) == (32, 0)
    assert (every.own.hits, every.scratch.rollouts) == (32, 32)


def test_a_few_recordings_are_not_counted(count):
    assert count(1, 0, probes=9) is None
