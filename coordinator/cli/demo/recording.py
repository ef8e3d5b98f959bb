"""Having each of the demo's nodes record its demonstrations."""

import time
from collections.abc import Callable
from pathlib import Path

from coordinator.cli.demo.scenario import OWNER, Scenario
from coordinator.cli.progress import progress_bars
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.host.children import Children

_POLL_S = 0.1


def record_demonstrations(config: Path, testbed: Testbed, scenario: Scenario) -> None:
    """Those that an interrupted run has stored are recorded again, and skipped."""
    counts = dict.fromkeys(testbed.node_names, scenario.others_demonstrations)
    counts[OWNER] = scenario.backbones[testbed.backbone]

    def stored() -> int:
        folders = (testbed.node_dir(node) / "trajectories" for node in counts)
        return sum(1 for folder in folders for _ in folder.glob("*.safetensors"))

    with Children(testbed.state_dir / "logs") as children, progress_bars() as bars:
        bar = bars.add_task("Recording", total=sum(counts.values()), note="demonstrations")

        def follow(until: Callable[[], object]) -> None:
            while children.busy and not until():
                time.sleep(_POLL_S)
                bars.update(bar, completed=stored())

        for node, count in counts.items():
            arguments = ["--config", config.absolute(), "--node", node, "--count", count]
            if scenario.every_task:
                arguments += [word for task in testbed.world.tasks for word in ("--task", task)]
            if node != OWNER and scenario.others_demonstrator is not None:
                arguments += ["--demonstrator", scenario.others_demonstrator]
            children.start(f"agent-{node}", "edge_runtime", "data", "generate", *arguments)
            if scenario.assets_variable and not stored():
                # A second process would take a download that is under way for a whole one.
                follow(until=stored)
                if not children.busy:
                    children.finish()
        follow(until=lambda: False)
        children.finish()
        bars.update(bar, completed=stored())
