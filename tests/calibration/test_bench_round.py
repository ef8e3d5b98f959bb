import pytest

from calibration.bench.round import measure
from coordinator.ledger.ledger import Ledger

pytestmark = pytest.mark.system


def test_every_timed_round_merges_every_node_and_no_baseline_is_made_up(tmp_path):
    found = measure(tmp_path, nodes=5, rounds=3, megabytes=0.3, flower=None)
    steps = list(Ledger(tmp_path / "state/coordinator").steps())
    assert [len(step.contributions.nodes) for step in steps] == [5] * 5
    assert found["ours_s"] > 0
    assert found["coordinator_mib"]["peak"] >= found["coordinator_mib"]["last"] > 0
    assert (found["baseline_s"], found["speedup"]) == (None, None)
