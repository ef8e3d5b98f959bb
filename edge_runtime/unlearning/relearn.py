"""The relearning probe: would the data that is still in use teach the behaviour again?"""

from edge_runtime.learning import training
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning.contain import influence


def relearn(node: Node, request: int) -> Paced[None]:
    """Train the loaded adapter for one round, with no merge to dilute it and no projection.

    The data is the most influenced quarter of the training set. A handful of trajectories would
    be overfitted, and the adapter would then go astray in ways that no round would make it.
    """
    (order, _), eta = node.store.orders()[request], node.testbed.deletion.eta
    ranked = sorted(node.training_set(), key=lambda e: -influence(e.version, order.gamma, eta))
    steps, seed = node.testbed.training.steps, node.seed("relearn", request)
    yield from training.train(node, ranked[: (len(ranked) + 3) // 4], steps, seed)
