"""The world that a testbed names, and the share of its tasks that falls to each node."""

import importlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from coordinator.protocol.config.testbed import LiberoOptions, Testbed
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.seeds import derive_seed
from coordinator.protocol.task_names import task_named
from edge_runtime.worlds.interface import World
from edge_runtime.worlds.libero import Libero
from edge_runtime.worlds.tabletop import Tabletop


def load_world(testbed: Testbed, folder: Path) -> World:
    """`folder` is the config's. Relative paths start there, and a user's module may lie there."""
    config = testbed.world
    world: World
    if config.name == "tabletop":
        world = Tabletop()
    elif config.name == "libero":
        options = LiberoOptions.model_validate(config.options).model_dump()
        if options["assets"]:
            options["assets"] = folder / options["assets"]
        world = Libero(**options)
    else:
        sys.path.append(str(folder.resolve()))
        world = _users_world(config.name, config.options)
    tasks_in_use(testbed, world)
    return world


def tasks_in_use(testbed: Testbed, world: World) -> dict[str, str]:
    """Each one's sentence by its name, in the config's order, however it is written there."""
    names = []
    for written in testbed.world.tasks or world.tasks:
        if (name := task_named(written, world.tasks)) is None:
            raise unknown("task", written, world.tasks)
        names.append(name)
    return {name: world.tasks[name] for name in names}


def _users_world(path: str, options: dict[str, object]) -> World:
    module, name = path.split(":")
    try:
        factory = getattr(importlib.import_module(module), name)
        inspect.signature(factory).bind(**options)
    except (ImportError, AttributeError, TypeError) as error:
        raise MuteError(f"Cannot load the world {path}: {error}.") from error
    world = factory(**options)
    if not isinstance(world, World):
        raise MuteError(f"The world {path} needs `tasks`, `action_dim`, `parallel` and `start`.")
    if not (isinstance(world.tasks, Mapping) and world.tasks and world.parallel > 0):
        raise MuteError(f"In {path}, `tasks` must be a mapping, and `parallel` at least 1.")
    return world


def task_mix(testbed: Testbed, world: World, node: str) -> dict[str, float]:
    """The node's Dirichlet draw over the testbed's tasks. Other nodes do not affect it."""
    tasks = sorted(tasks_in_use(testbed, world))
    rng = np.random.default_rng(derive_seed(testbed.seed, node, "tasks"))
    shares = rng.dirichlet(np.full(len(tasks), testbed.world.alpha))
    return dict(zip(tasks, shares.tolist(), strict=True))
