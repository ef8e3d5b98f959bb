"""The relearning probe: would the data that is still in use teach the behaviour again?"""

from edge_runtime import training
from edge_runtime.node import Node
from edge_runtime.pacing import Paced
from edge_runtime.unlearning.contain import influence


def relearn(node: Node, request: int) -> Paced[None]:
    """Train the loaded adapter for one round, with no merge to dilute it and no projection.

    The data is what has any influence. If none of that is in use, it is the whole training set.
    """
    (order, _), eta = node.store.orders()[request], node.testbed.deletion.eta
    in_use = node.training_set()
    influenced = [entry for entry in in_use if influence(entry.version, order.gamma, eta)]
    steps, seed = node.testbed.training.steps, node.seed("relearn", request)
    yield from training.train(node, influenced or in_use, steps, seed)
