"""A node's answers to the coordinator, whatever carries them."""

import uuid
from pathlib import Path

from coordinator.protocol import messages
from coordinator.protocol.codec import Message
from coordinator.protocol.config import Testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.seeds import derive_seed
from edge_runtime import training
from edge_runtime.collection import collect
from edge_runtime.node import Node
from edge_runtime.unlearning import audit, orders
from edge_runtime.unlearning.erase import erase
from edge_runtime.worlds.loading import load_world, task_mix
from models.backbones import load_policy


class Agent:
    """`heartbeat` and a `Survey` only read the store, so they may run beside a job."""

    def __init__(self, testbed: Testbed, name: str, config_folder: Path) -> None:
        world = load_world(testbed, config_folder)
        policy = load_policy(
            testbed.backbone, testbed.training.rank, world.action_dim, world.tasks.values()
        )
        self.node = Node(testbed, name, world, task_mix(testbed, world, name), policy)
        self.activity = "idle"
        self._boot = uuid.uuid4().hex[:8]

    @property
    def epoch(self) -> int:
        return int(self.node.store.db.setting("epoch", 0))

    def heartbeat(self) -> messages.Heartbeat:
        return messages.Heartbeat(
            epoch=self.epoch,
            boot=self._boot,
            activity=self.activity,
            trajectories=self.node.store.counts(),
        )

    def handle(self, call: Message) -> Message:
        match call:
            case messages.Survey():
                return self._survey(call)
            case messages.Sync():
                return self._sync(call)
            case messages.Job() if call.epoch != self.epoch:
                raise MuteError(f"The job is of epoch {call.epoch}, and the node of {self.epoch}.")
        self.activity = type(call).__name__.lower()
        try:
            return self._work(call)
        finally:
            self.activity = "idle"

    def _work(self, job: Message) -> Message:
        node, head = self.node, self.node.policy.head
        match job:
            case messages.Initialise():
                return messages.Weights(adapter=head.blank(derive_seed(node.testbed.seed, "lora")))
            case messages.Train():
                return self._train(job)
            case messages.TrainReference():
                entries = node.unshaped(shaped_from=job.version + 1)
                head.load(job.adapter)
                steps = node.testbed.deletion.reference_steps
                training.train(node, entries, steps, node.seed("reference", job.version))
                counts = training.count(entries)
                return messages.Update(version=job.version, adapter=head.adapter(), counts=counts)
            case messages.Evaluate():
                head.load(job.adapter)
                return audit.success_rate(node)
            case messages.Audit():
                head.load(job.adapter)
                rollouts = node.testbed.deletion.fsr_rollouts
                fsr = audit.forget_success_rate(node, job.request, rollouts, "fsr")
                return messages.Findings(fsr=fsr, attack=audit.membership_attack(node, job.request))
            case messages.Erase():
                return erase(node, job)
        raise MuteError(f"A node does not take {type(job).__name__} messages.")

    def _train(self, job: messages.Train) -> messages.Update:
        node = self.node
        if node.name in node.store.deleted("client"):
            raise MuteError(f"{node.name} was deleted, and takes no part in rounds.")
        node.policy.head.load(job.adapter)
        tally = collect(node, job.version, job.recollect) if job.collect else messages.Tally()
        entries = node.training_set()
        node.store.mark_trained(entries, job.version)
        training.train(node, entries, node.testbed.training.steps, node.seed("train", job.version))
        rollouts = {"attempts": tally.rollouts, "successes": tally.hits}
        counts = training.count(entries).model_copy(update=rollouts)
        adapter = node.policy.head.adapter() if entries else {}
        return messages.Update(version=job.version, adapter=adapter, counts=counts)

    def _survey(self, survey: messages.Survey) -> messages.Holdings:
        entries = self.node.store.entries()
        chosen = orders.select(entries, self.node.name, survey.selection, survey.digests)
        shown = sum(entry.origin == "demonstration" for entry in chosen)
        others = set(entries) - set(chosen)
        return messages.Holdings(
            tasks=tuple(sorted({*self.node.mix, *(entry.task for entry in entries)})),
            demonstrations=shown,
            collected=len(chosen) - shown,
            exposed=sum(entry.trainable and entry.origin == "collected" for entry in others),
            digests=orders.digests(chosen, survey.selection),
        )

    def _sync(self, sync: messages.Sync) -> messages.Synced:
        node, db = self.node, self.node.store.db
        if db.setting("ledger", sync.ledger) != sync.ledger:
            raise MuteError(
                "This node's store follows another coordinator's ledger, whose versions and "
                "deletions do not apply here. Restore that ledger, or use a new state_dir."
            )
        if sync.epoch < self.epoch:
            raise MuteError(
                f"The orders are of epoch {sync.epoch}, and the node has followed {self.epoch}. "
                "If the ledger was restored from a backup, it lacks deletions: restore a newer one."
            )
        db.set("ledger", sync.ledger)
        done = orders.follow(node.store, node.name, sync.orders, node.testbed.deletion)
        if sync.epoch != self.epoch and any(order.purge for order in sync.orders):
            node.features.clear()
            node.policy.head.load(node.policy.head.blank(seed=0))
        db.set("epoch", sync.epoch)
        return messages.Synced(epoch=sync.epoch, fingerprint=node.policy.fingerprint, requests=done)
