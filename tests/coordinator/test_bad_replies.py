"""One node's replies are spoilt. It is left out with a reason, and the others go on."""

import numpy as np
import pytest
from support import Lab, ran_its_course, trained

from coordinator.protocol.wire import commands
from coordinator.protocol.wire.messages import Arrival, Erased, Synced, Update, Weights


def spoil(lab, kind, **changes):
    """Each change is a function of the field's true value. Returns what undoes this."""
    agent = lab.agents["node-1"]

    def handle(call, honest=agent.handle):
        if not isinstance(reply := honest(call), kind):
            return reply
        return reply.model_copy(update={k: f(getattr(reply, k)) for k, f in changes.items()})

    agent.handle = handle
    return lambda: delattr(agent, "handle")


def each_tensor(change):
    return lambda tensors: {name: change(tensor) for name, tensor in tensors.items()}


def with_fields(**fields):
    return lambda record: record.model_copy(update=fields)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"adapter": each_tensor(lambda t: np.full_like(t, -1e30))}, "beyond"),
        ({"counts": with_fields(demonstrations=1e308, cohorts={0: 1e308})}, "malformed"),
        ({"counts": with_fields(attempts=2**63)}, "malformed"),
        ({"counts": with_fields(attempts=1, successes=2)}, "malformed"),
    ],
)
@pytest.mark.slow
def test_a_spoilt_update_is_left_out(lab, changes, why):
    spoil(lab, Update, **changes)
    lab.run(1)
    assert list(lab.ledger.steps())[-1].contributions.nodes == ("node-2", "node-3")
    assert why in lab.command(commands.GetStatus())["nodes"][0]["problem"]


@pytest.mark.parametrize("change", [each_tensor(lambda t: t * np.nan), lambda _: {}])
def test_another_node_makes_version_0_if_the_first_spoils_it(tmp_path, change):
    lab = Lab.create(tmp_path)
    spoil(lab, Weights, adapter=change)
    lab.run(1)
    assert (lab.ledger.round, lab.fleet.problems) == (1, {})


def from_the_future(requests):
    arrivals = (Arrival.model_construct(trained_from=0, collected_under=99, weight=1),)
    return {id: with_fields(arrivals=arrivals)(done) for id, done in requests.items()}


@pytest.mark.parametrize(
    ("kind", "changes", "stage"),
    [
        (Erased, {"subspace": each_tensor(lambda t: t[:0])}, "erase"),
        (Synced, {"requests": from_the_future}, "seal"),
    ],
)
@pytest.mark.slow
def test_a_deletion_waits_for_a_sound_reply(lab, kind, changes, stage):
    mend = spoil(lab, kind, **changes)
    lab.delete("trajectory", trained(lab, "node-1")[0].id)
    lab.settle()
    assert (lab.receipt()["stage"], list(lab.fleet.problems)) == (stage, ["node-1"])
    mend()
    lab.settle()
    assert ran_its_course(lab.receipt())
