"""The schema of testbed.yaml. docs/configuration.md explains each key."""

from pathlib import Path
from typing import Any, Literal

from pydantic import (
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from coordinator.protocol.config.broker import Broker
from coordinator.protocol.config.fields import (
    BadKey,
    Count,
    Name,
    Positive,
    Seconds,
    Section,
    Share,
    UserPath,
)
from coordinator.protocol.config.model import (
    GIB,
    BackboneName,
    NodeModel,
    Runtime,
    Size,
    TestbedModel,
    check_source_fits,
    choose_runtime,
    family,
)
from coordinator.protocol.config.power import Power, check_source
from coordinator.protocol.config.published import suited
from coordinator.protocol.config.setup import Setup
from coordinator.protocol.config.world import BUILT_IN, NodeWorld, WorldConfig
from coordinator.protocol.errors import unknown


class Training(Section):
    rank: int = Field(default=8, ge=1, le=256)
    steps: Positive = 30
    batch: Positive = 64
    learning_rate: float = Field(default=3e-3, gt=0)
    warmup_rounds: Count = 6
    quorum: Positive = 1
    rollouts: Count = 24
    shared_tasks: Share = 0.5
    prefer_quick: float = Field(default=0.0, ge=0, le=10)
    holdout: float = Field(default=0.15, ge=0, lt=1)


class Deletion(Section):
    deadline: Seconds = 86400.0
    eta: float = Field(default=0.6, gt=0, le=1)
    leakage_target: Share = 0.02
    quarantine_threshold: float | None = Field(default=None, gt=0, le=1)
    release: bool = True
    spare_dimensions: bool = True
    relabel: bool = True
    uplink_budget: float | None = Field(default=None, ge=0)
    max_erasures: int = Field(default=3, ge=0, le=100)
    npo_beta: float = Field(default=0.1, gt=0)
    retain_weight: float = Field(default=1.0, ge=0)
    erase_steps: Positive = 80
    subspace_rank: int = Field(default=0, ge=0, le=64)
    reference_steps: Positive = 150
    repair_rounds: Count = 1
    watch_rounds: Positive = 6
    recollect_rollouts: Count = 24
    recollect_all: bool = False
    sr_rollouts: Positive = 128
    fsr_rollouts: Positive = 400
    max_irr: Share = 0.15
    max_sr_drop: Share = 0.04
    bli_margin: float = Field(default=0.05, ge=0, le=0.5)


class Timeouts(Section):
    silence: Seconds = 20.0
    job: Seconds = 3600.0
    startup: Seconds = 60.0
    stall: Seconds = 600.0
    person: Seconds = 120.0

    @property
    def heartbeat(self) -> float:
        """How often nodes and the coordinator send theirs, so that a few may be lost."""
        return min(self.silence / 10, self.job / 4)


class Disk(Section):
    node: Size = 32 * GIB
    coordinator: Size = 8 * GIB


class Metrics(Section):
    enabled: bool = True
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=9477, ge=1, le=65535)


class Node(Section):
    name: Name
    host: str | None = None
    board: Literal["orin-nano", "orin-nx", "agx-orin", "agx-thor"] | None = None
    jetpack: str | None = None
    storage: Literal["nvme", "emmc", "sd"] | None = None
    power_mode: str | None = None
    power: Power | None = None
    model: NodeModel = NodeModel()
    world: NodeWorld = NodeWorld()

    @model_validator(mode="after")
    def _source_fits_the_board(self) -> "Node":
        if self.power:
            check_source(self.power, self.board)
        return self


class Testbed(Section):
    name: Name = "testbed"
    seed: int = Field(default=0, ge=0)
    state_dir: UserPath = Path("state")
    journal: UserPath | None = None
    """A folder. None stands for `mute` in the user's XDG state folder."""
    broker: Broker | None = None
    """None stands for `embedded`."""
    backbone: BackboneName = "minivla-nano"
    model: TestbedModel = TestbedModel()
    world: WorldConfig = WorldConfig()
    training: Training = Training()
    deletion: Deletion = Field(default=Deletion(), validate_default=True)
    timeouts: Timeouts = Timeouts()
    disk: Disk = Disk()
    metrics: Metrics = Metrics()
    setup: Setup = Setup()
    nodes: tuple[Node, ...] = Field(min_length=1)

    @field_validator("broker", mode="before")
    @classmethod
    def _embedded(cls, broker: object) -> object:
        if isinstance(broker, str) and broker.lower() != "embedded":
            raise ValueError("use 'embedded', or a mapping with 'host' and 'port'")
        return None if isinstance(broker, str) else broker

    @field_validator("deletion")
    @classmethod
    def _beta_for_the_backbone(cls, deletion: Deletion, info: Any) -> Deletion:
        if "npo_beta" in deletion.model_fields_set or "backbone" not in info.data:
            return deletion
        return deletion.model_copy(update={"npo_beta": family(info.data["backbone"]).npo_beta})

    @field_validator("nodes")
    @classmethod
    def _distinct(cls, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        names = [node.name.lower() for node in nodes]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two nodes are called {repeated[0]!r}")
        return nodes

    @model_validator(mode="after")
    def _every_node_can_run_the_model(self) -> "Testbed":
        check_source_fits(self.backbone, self.model)
        for name in self.node_names:
            try:
                self.runtime(name)
            except ValueError as error:
                raise ValueError(f"the model of {name}: {error}") from None
        return self

    @model_validator(mode="after")
    def _every_node_has_a_whole_world(self) -> "Testbed":
        for index, node in enumerate(self.nodes):
            world = self.world_of(node.name)
            if world.name == "lerobot" and not world.tasks:
                raise BadKey("world", "list in world.tasks the sentence of each task")
            try:
                if schema := BUILT_IN.get(world.name):
                    schema.model_validate(world.options)
            except ValidationError as error:
                first = error.errors()[0]
                cause = first.get("ctx", {}).get("error")
                keys = (*first["loc"], *getattr(cause, "keys", ()))
                own = ("nodes", index) if keys and keys[0] in node.world.options else ()
                where = ".".join(map(str, ("world.options", *keys)))
                problem = f"{where}, for {node.name}: {cause or first['msg']}"
                raise BadKey((*own, "world", "options", *keys), problem) from None
        return self

    def world_of(self, node: str | None) -> WorldConfig:
        world = self.world.with_own(self.node(node).world) if node else self.world
        return suited(world, self.backbone)

    @property
    def tasks(self) -> list[str]:
        """All that the config names, for any node, as it writes them."""
        own = (task for node in self.nodes for task in node.world.tasks)
        return list(dict.fromkeys([*self.world.tasks, *own]))

    def runtime(self, node: str | None) -> Runtime:
        own = self.node(node).model if node else NodeModel()
        return choose_runtime(self.backbone, self.model, own)

    @property
    def node_names(self) -> list[str]:
        return [node.name for node in self.nodes]

    @property
    def coordinator_dir(self) -> Path:
        return self.state_dir / "coordinator"

    @property
    def provisioned_file(self) -> Path:
        """There on a machine from which `mute-setup provision` installed the coordinator."""
        return self.state_dir / "provisioned"

    def node(self, name: str) -> Node:
        if name not in self.node_names:
            raise unknown("node", name, self.node_names)
        return self.nodes[self.node_names.index(name)]

    def node_dir(self, name: str) -> Path:
        return self.state_dir / "nodes" / self.node(name).name

    def document(self) -> dict[str, Any]:
        """The config with every default filled in, in a form that reads back the same."""
        document = self.model_dump(mode="json")
        return document | {"broker": document["broker"] or "embedded"}
