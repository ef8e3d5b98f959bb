"""The real coordinator and agent, as processes that tell the harness what they train and merge.

A fork server imports this once, so that a process starts again in about a second.
"""

import hashlib
import json
import os
import socket
import time
from functools import partial

import models.minivla.nano  # noqa: F401
from coordinator.cli import commands as coordinator_cli
from coordinator.fleet import rounds
from coordinator.ledger.ledger import Ledger
from coordinator.method.aggregation import flatten
from coordinator.protocol.wire.messages import Update
from coordinator.service.loop import Loop
from edge_runtime.agent import jobs
from edge_runtime.cli import commands as node_cli
from edge_runtime.data.store import Store
from edge_runtime.learning import training
from edge_runtime.unlearning import orders


def main(name, config, trace, clock_offset):
    os.dup2(os.open(config.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    line, wall = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), time.time
    time.time = lambda: wall() + clock_offset.value

    def tell(**event):
        line.sendto(json.dumps(event).encode(), trace)

    if name == "coordinator":
        _watch_the_coordinator(tell)
        coordinator_cli.serve(config)
    else:
        _watch_an_agent(partial(tell, node=name))
        node_cli.run(name, config, threads=1)


def _digest(adapter):
    return hashlib.sha256(flatten(adapter).tobytes()).hexdigest()[:16]


def _watch_an_agent(tell):
    train, round_, follow, release = training.train, jobs.train, orders.follow, Store.release
    used = []

    def follow_and_tell(store, *arguments):
        done = follow(store, *arguments)
        tell(event="barred", ids=[entry.id for entry in store.entries() if entry.state != "active"])
        return done

    def tell_and_release(store, entry, weight):
        tell(event="released", ids=[entry.id])
        release(store, entry, weight)

    def train_and_note(node, entries, *arguments):
        used[:] = [(entry.id, entry.task) for entry in entries]
        withheld = {
            id for (id,) in node.store.db.rows("SELECT id FROM trajectories WHERE withheld")
        }
        tell(event="training", ids=[entry.id for entry in entries], withheld=sorted(withheld))
        return train(node, entries, *arguments)

    def round_and_tell(node, job, collect):
        reply = round_(node, job, collect)
        if isinstance(reply, Update) and reply.adapter:
            tell(event="trained", digest=_digest(reply.adapter), base=_digest(job.adapter), on=used)
        return reply

    training.train, jobs.train = train_and_note, round_and_tell
    orders.follow, Store.release = follow_and_tell, tell_and_release


def _watch_the_coordinator(tell):
    merge, add, step, merged, stages = (
        rounds.merge_updates,
        Ledger.add_version,
        Loop.step,
        {},
        [],
    )

    def merge_and_note(base, updates, subspaces):
        merged.clear()
        merged.update({node: _digest(u.adapter) for node, u in updates.items() if u.adapter})
        return merge(base, updates, subspaces)

    def tell_and_add(ledger, kind, adapter, **more):
        """Told first, so that a kill hides nothing. The last word on a version counts."""
        updates = merged if kind in ("round", "repair") else {}
        tell(event="version", version=ledger.version + 1, digest=_digest(adapter), updates=updates)
        return add(ledger, kind, adapter, **more)

    def tell_and_step(loop):
        ledger = loop._fleet.ledger
        busy = "round" if ledger.round < ledger.target_round else "idle"
        stage = next((request.stage for request in ledger.requests()), busy)
        if stage not in stages:
            stages.append(stage)
            tell(event="stage", stage=stage)
            # Time for a fault to land within even a short stage.
            time.sleep(0.05)
        return step(loop)

    rounds.merge_updates, Ledger.add_version = merge_and_note, tell_and_add
    Loop.step = tell_and_step
