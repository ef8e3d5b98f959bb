"""A node's work for the coordinator.

A round does what the budget admits now, and leaves the rest. A deletion's jobs must be done whole,
so they are `Paced`, and go on from where they rested. Any job may be `Halted` between two steps.
"""

from math import ceil

import numpy as np

from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire import messages
from coordinator.protocol.wire.codec import Message
from edge_runtime.learning import collection, training
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced, until_rest
from edge_runtime.unlearning import audit, membership, orders, trials
from edge_runtime.unlearning.erase import erase
from edge_runtime.unlearning.fitting import fit_witness
from edge_runtime.unlearning.forget_set import forget_set
from edge_runtime.unlearning.relearn import relearn
from edge_runtime.unlearning.review import review
from edge_runtime.unlearning.witness import open_panel


def train(node: Node, job: messages.Train, collect: bool) -> messages.Update | messages.Resting:
    if node.store.client_deleted:
        raise MuteError(f"{node.name} was deleted, and takes no part in rounds.")
    node.guard.check()
    node.store.lineage.note(job.mark)
    node.policy.head.load(job.adapter)
    panel = open_panel(node.policy, job.panel)
    tally = collection.collect(node, job.version, panel) if collect else messages.Tally()
    node.pace.turn.safe_point()
    entries, steps = node.training_set(), node.testbed.training.steps
    drawn: dict[str, int] = {}
    seed = node.seed("train", job.version)
    finished = until_rest(training.train(node, entries, steps, seed, drawn))
    adapter = node.policy.head.adapter() if entries else {}
    if not finished and all((adapter[name] == job.adapter[name]).all() for name in adapter):
        return messages.Resting()
    node.store.mark_trained(entries, job.version, drawn)
    rollouts = {"attempts": tally.rollouts, "successes": tally.hits}
    counts = training.count(entries).model_copy(update=rollouts)
    return messages.Update(version=job.version, adapter=adapter, counts=counts)


def recollect(node: Node, job: messages.Recollect) -> messages.Recollected:
    node.store.lineage.note(job.mark)
    node.policy.head.load(job.adapter)
    node.store.write_off(entry for entry in node.store.entries() if entry.request in job.regained)
    before = len(collection.untried(node, job.version))
    collection.recollect(node, job.version, job.idle)
    untried = len(collection.untried(node, job.version))
    efforts = orders.efforts(node.store, node.pace.budget)
    return messages.Recollected(attempts=before - untried, untried=untried, efforts=efforts)


def for_deletion(node: Node, job: messages.Job) -> Paced[Message]:
    head, config = node.policy.head, node.testbed.deletion
    match job:
        case messages.TrainScratch():
            entries = node.unshaped(shaped_from=job.version + 1)
            head.load(job.adapter)
            seed = node.seed("reference", job.version, job.turn)
            steps = ceil(config.reference_steps / messages.SCRATCH_ROUNDS)
            yield from training.train(node, entries, steps, seed)
            narrow = {name: each.astype(np.float16) for name, each in head.adapter().items()}
            counts = training.count(entries)
            return messages.Update(version=job.version, adapter=narrow, counts=counts)
        case messages.FitWitness():
            return (yield from fit_witness(node, forget_set(node, job.request), job.adapter))
        case messages.Compare():
            unshaped, holders = node.unshaped(job.shaped_from), {}
            for holder, witness in open_panel(node.policy, job.panel)[job.request].items():
                entries = [entry for entry in unshaped if entry.task in job.tasks[holder]]
                holders[holder] = yield from audit.compare(node, witness, entries)
            return messages.Compared(holders=holders)
        case messages.Audit():
            head.load(job.adapter)
            forget, panel = forget_set(node, job.request), open_panel(node.policy, job.panel)
            found = yield from audit.examine(
                node, forget, panel.get(job.request, {}).get(node.name), job.max_glimpses
            )
            attack = (yield from membership.attack(node, forget)) if job.attack else None
            return found.model_copy(update={"attack": attack})
        case messages.Recall():
            return (yield from trials.recall(node, job))
        case messages.Trial():
            head.load(job.adapter)
            return (yield from trials.trial(node, job))
        case messages.Relearn():
            head.load(job.adapter)
            yield from relearn(node, job.request)
            return messages.Weights(adapter=head.adapter())
        case messages.Review():
            yield from review(node, job)
            effort = orders.efforts(node.store, node.pace.budget)[job.request]
            return messages.Reviewed(effort=effort)
        case messages.Erase():
            return (yield from erase(node, job))
    raise MuteError(f"A node does not take {type(job).__name__} messages.")
