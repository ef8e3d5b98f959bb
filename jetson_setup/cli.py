"""`mute-setup`."""

from coordinator.protocol.host import commandline
from jetson_setup import certs
from jetson_setup.flashing.cli import flash
from jetson_setup.provisioning.cli import provision

app = commandline.new_app("Take Jetsons from the box into a MUTE testbed.")
app.command()(flash)
app.command()(provision)
app.add_typer(certs.app, name="certs")


def main() -> None:
    commandline.run(app)
