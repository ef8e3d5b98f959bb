"""The demo's report, with its pictures of fresh rollouts from before and after the deletion."""

from pathlib import Path

from coordinator.cli.demo.scenario import Scenario
from coordinator.cli.progress import progress_bars
from coordinator.ledger.files import TensorFiles
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.host.children import Children
from coordinator.protocol.host.commandline import say
from coordinator.report.files import write_page
from coordinator.report.history import History

BEFORE, AFTER = "before.png", "after.png"


def draw_picture(config: Path, scenario: Scenario, version: int, name: str) -> None:
    testbed, picture = load_testbed(config), config.with_name(name).absolute()
    if picture.exists():
        return
    adapter = TensorFiles(testbed.coordinator_dir).version_file(version)
    arguments = config.absolute(), adapter, scenario.pictured, picture
    with Children(testbed.state_dir / "logs") as children, progress_bars() as bars:
        bar = bars.add_task("Drawing", total=1, note=f"{name}, of {scenario.pictured} rollouts")
        children.start("pictures", "edge_runtime.cli.pictures", *arguments)
        children.finish()
        bars.advance(bar)


def write_report(config: Path, scenario: Scenario, history: History) -> None:
    """A demo that an earlier release took past its request has no picture from before it."""
    draw_picture(config, scenario, history.status.version or 0, AFTER)
    captions = {
        BEFORE: f"Before the request. {scenario.legend}",
        AFTER: "After the deletion, and the rounds that watched it.",
    }
    files = {caption: config.with_name(name) for name, caption in captions.items()}
    pictures = {caption: file.read_bytes() for caption, file in files.items() if file.exists()}
    write_page(page := config.with_name("report.html"), history, pictures)
    say(f"The report is {page}.")
