"""What an experiment runs: a testbed, what is deleted from it, and when."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from calibration.experiments.timed_table import TimedTable
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.release import code_digest
from coordinator.protocol.targets import Granularity
from coordinator.protocol.wire.codec import Record
from edge_runtime.worlds import tabletop

PADS = tuple(tabletop.PADS)
_JUDGED_BY = ("sr_rollouts", "fsr_rollouts")
_REWOUND_BY = ("deadline", "repair_rounds", "watch_rounds", "max_sr_drop")
"""With those, all the keys that a rewind heeds."""


class Scenario(Record):
    """The first node is the one whose data goes, and the last task is the one that goes."""

    testbed: Testbed
    granularity: Granularity
    rounds: int = Field(default=30, ge=1)
    """Before the request."""
    after: int = Field(default=12, ge=0)
    """Normal rounds from the request to the measurement, more if it erases again."""
    forget: int = Field(default=260, ge=1)
    """Scripted demonstrations in the forget set."""
    retained: int = Field(default=30, ge=0)
    """Other scripted demonstrations, for each node."""
    files: tuple[Path, ...] = ()
    """Demonstrations to deal out, in place of scripted ones."""
    config_folder: Path = Path()

    @classmethod
    def on_tabletop(
        cls, backbone: str | None, granularity: Granularity, **sizes: Any
    ) -> "Scenario":
        """The backbones never saw `dock` or `charger`: of the two, one is deleted and one stays."""
        whole_task = granularity == "task"
        config = {
            "world": {"tasks": (*PADS, "charger", "dock") if whole_task else PADS},
            "training": {"rollouts": 12},
            # A task has four holders, each of which makes this many.
            "deletion": {"fsr_rollouts": 200 if whole_task else 400},
            "nodes": [{"name": f"node-{number}"} for number in range(1, 5)],
        }
        testbed = Testbed.model_validate(config)
        return cls(testbed=testbed, granularity=granularity, **sizes)._with(backbone)

    @classmethod
    def on_timed_table(
        cls, backbone: str | None, granularity: Granularity, **sizes: Any
    ) -> "Scenario":
        """A fleet that improves itself. The habit costs no time, so nothing weeds it out."""
        world = f"{TimedTable.__module__}:{TimedTable.__name__}"
        config = {
            "world": {"name": world, "options": {"habit": "tool-ever"}},
            "training": {"steps": 15, "rollouts": 24, "prefer_quick": 3},
            "deletion": {"sr_rollouts": 64, "fsr_rollouts": 256},
            "nodes": [{"name": f"node-{number}"} for number in range(1, 5)],
        }
        testbed = Testbed.model_validate(config)
        return cls(testbed=testbed, granularity=granularity, **sizes)._with(backbone)

    @classmethod
    def of(
        cls, config: Path, backbone: str | None, granularity: Granularity, **sizes: Any
    ) -> "Scenario":
        testbed, folder = load_testbed(config), config.parent.absolute()
        scenario = cls(testbed=testbed, granularity=granularity, config_folder=folder, **sizes)
        return scenario._with(backbone)

    def _with(self, backbone: str | None) -> "Scenario":
        """NPO's b has a default for each backbone, so it is carried over only if it was given."""
        if backbone in (None, self.testbed.backbone):
            return self
        given = self.testbed.deletion.model_dump(mode="json", exclude_unset=True)
        return self.changed({"backbone": backbone, "deletion": given})

    def changed(self, keys: Mapping[str, object]) -> "Scenario":
        """With other values for some config keys, such as `deletion.eta`."""
        document = self.testbed.document()
        for key, value in keys.items():
            section, _, name = key.rpartition(".")
            (document[section] if section else document)[name] = value
        try:
            return self.model_copy(update={"testbed": Testbed.model_validate(document)})
        except ValidationError as error:
            [first, *_] = error.errors()
            key = ".".join(map(str, first["loc"]))
            raise MuteError(f"{key} cannot be {first['input']}: {first['msg']}.") from error

    @property
    def name(self) -> str:
        """Equal for scenarios that differ only after the request, which then share a history."""
        document = self.model_dump(mode="json", exclude={"testbed": {"state_dir", "journal"}})
        deletion = document["testbed"]["deletion"]
        document["testbed"]["deletion"] = {key: deletion[key] for key in _JUDGED_BY}
        # So that no result of other code is ever taken for this code's.
        document["code"] = code_digest("calibration")
        document["inputs"] = [(f.stat().st_size, f.stat().st_mtime) for f in self.files]
        parts = self.testbed.backbone, self.granularity, self.testbed.seed, _digest(document)
        return "-".join(map(str, parts))

    def treatment(self, rewind: bool = False) -> str:
        keys = {*_REWOUND_BY} if rewind else None
        return _digest(self.testbed.deletion.model_dump(mode="json", include=keys))


def _digest(document: object) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:8]
