"""A node's work for the coordinator.

A round does what the budget admits now, and leaves the rest. A deletion's jobs must be done whole,
so they are `Paced`, and go on from where they rested.
"""

from coordinator.protocol import messages
from coordinator.protocol.codec import Message
from coordinator.protocol.errors import MuteError
from edge_runtime import collection, training
from edge_runtime.node import Node
from edge_runtime.pacing import Paced, until_rest
from edge_runtime.unlearning import audit, orders
from edge_runtime.unlearning.erase import erase
from edge_runtime.unlearning.relearn import relearn
from edge_runtime.unlearning.review import review


def train(node: Node, job: messages.Train, collect: bool) -> messages.Update | messages.Resting:
    if node.store.client_deleted:
        raise MuteError(f"{node.name} was deleted, and takes no part in rounds.")
    node.policy.head.load(job.adapter)
    tally = collection.collect(node, job.version) if collect else messages.Tally()
    entries, steps = node.training_set(), node.testbed.training.steps
    finished = until_rest(training.train(node, entries, steps, node.seed("train", job.version)))
    adapter = node.policy.head.adapter() if entries else {}
    if not finished and all((adapter[name] == job.adapter[name]).all() for name in adapter):
        return messages.Resting()
    node.store.mark_trained(entries, job.version)
    rollouts = {"attempts": tally.rollouts, "successes": tally.hits}
    counts = training.count(entries).model_copy(update=rollouts)
    return messages.Update(version=job.version, adapter=adapter, counts=counts)


def recollect(node: Node, job: messages.Recollect) -> messages.Recollected:
    node.policy.head.load(job.adapter)
    before = len(collection.untried(node, job.version))
    collection.recollect(node, job.version, job.idle)
    untried = len(collection.untried(node, job.version))
    efforts = orders.efforts(node.store, node.pace.budget)
    return messages.Recollected(attempts=before - untried, untried=untried, efforts=efforts)


def for_deletion(node: Node, job: messages.Job) -> Paced[Message]:
    head, config = node.policy.head, node.testbed.deletion
    match job:
        case messages.TrainReference():
            entries = node.unshaped(shaped_from=job.version + 1)
            head.load(job.adapter)
            seed = node.seed("reference", job.version)
            yield from training.train(node, entries, config.reference_steps, seed)
            counts = training.count(entries)
            return messages.Update(version=job.version, adapter=head.adapter(), counts=counts)
        case messages.Evaluate():
            head.load(job.adapter)
            return (yield from audit.success_rate(node))
        case messages.Audit():
            head.load(job.adapter)
            forget = audit.forget_set(node, job.request)
            fsr = yield from audit.forget_success_rate(node, forget, config.fsr_rollouts, "fsr")
            attack = yield from audit.membership_attack(node, forget)
            return messages.Findings(fsr=fsr, attack=attack)
        case messages.Canaries():
            head.load(job.adapter)
            forget, purpose = audit.forget_set(node, job.request), f"canaries {job.version}"
            return (yield from audit.forget_success_rate(node, forget, job.rollouts, purpose))
        case messages.Relearn():
            head.load(job.adapter)
            yield from relearn(node, job.request)
            return messages.Weights(adapter=head.adapter())
        case messages.Review():
            review(node.store, job.request, config.eta)
            effort = orders.efforts(node.store, node.pace.budget)[job.request]
            return messages.Reviewed(effort=effort)
        case messages.Erase():
            return (yield from erase(node, job))
    raise MuteError(f"A node does not take {type(job).__name__} messages.")
