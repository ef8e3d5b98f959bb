"""INT8 engines. They are calibrated on a node's frames, so they go when those are deleted."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import say
from coordinator.protocol.host.storage import write_durably
from edge_runtime.backbone.model import Model
from edge_runtime.data.store import Entry, Store
from edge_runtime.worlds import World
from models.graphs.graph import Graph
from models.serving import SplitPolicy

TRAJECTORIES, FRAMES_EACH = 8, 4
_RECORD = "calibration.json"
"""Written last, so a folder without it is the remains of an interrupted calibration."""


def discard_stale(folder: Path, store: Store) -> bool:
    """Remove a calibration that rests on deleted frames. Whether there is none now."""
    record = folder / _RECORD
    if record.exists():
        used = json.loads(record.read_bytes())["trajectories"]
        if set(used) <= {entry.id for entry in _usable(store)}:
            return False
    if folder.exists():
        record.unlink(missing_ok=True)
        shutil.rmtree(folder)
    return True


def _usable(store: Store) -> list[Entry]:
    """A node whose data is all sealed still has to erase it, so it may use that until the purge."""
    entries = store.entries()
    return [entry for entry in entries if entry.state != "sealed"] or entries


class Calibrator:
    def __init__(self, model: Model, graphs: dict[str, Graph], folder: Path) -> None:
        """`graphs` are the export's, and `folder` is among the node's state."""
        self._model, self._uncalibrated, self._folder = model, graphs, folder

    def graphs(self) -> dict[str, Graph]:
        return {name: Graph(self._folder, name) for name in self._uncalibrated}

    def is_done(self, store: Store) -> bool:
        if discard_stale(self._folder, store):
            return False
        return bool(json.loads((self._folder / _RECORD).read_bytes())["graphs"] == self._digests())

    def equip(self, policy: SplitPolicy, store: Store, world: World) -> None:
        """Give the policy its engines, calibrating them first if that is not done."""
        if not self.is_done(store):
            self._calibrate(policy, store, world)
        policy.engines = self._model.engines(self.graphs(), self._folder / "plans")

    def _calibrate(self, policy: SplitPolicy, store: Store, world: World) -> None:
        from models.graphs.int8 import Calibration

        chosen = _spread([entry for entry in _usable(store) if entry.task in world.tasks])
        if not chosen:
            raise MuteError(
                "INT8 is calibrated on a node's own frames, and this node has none. "
                "Import demonstrations, or choose another model.precision."
            )
        say(f"Calibrating INT8 on frames of {len(chosen)} trajectories.")
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        calibration = Calibration(self._uncalibrated, self._model.runtime.device)
        policy.engines = calibration.engines
        try:
            for entry in chosen:
                seen, chunks = store.load(entry).decisions(policy.horizon, policy.replan)
                rows = slice(None, None, int(np.ceil(len(seen) / FRAMES_EACH)))
                policy.encode(seen[rows], world.tasks[entry.task], chunks[rows])
        finally:
            policy.engines = {}
        calibration.quantise(self._folder)
        record = {"trajectories": [entry.id for entry in chosen], "graphs": self._digests()}
        write_durably(self._folder / _RECORD, json.dumps(record).encode())

    def _digests(self) -> dict[str, str]:
        return {name: graph.digest for name, graph in self._uncalibrated.items()}


def _spread(entries: Sequence[Entry]) -> list[Entry]:
    """One of each task before a second of any. Held-out data comes last."""
    turns: dict[str, int] = {}
    order = {}
    for entry in sorted(entries, key=lambda entry: entry.held_out):
        turns[entry.task] = turns.get(entry.task, 0) + 1
        order[entry] = entry.held_out, turns[entry.task]
    return sorted(order, key=order.__getitem__)[:TRAJECTORIES]
