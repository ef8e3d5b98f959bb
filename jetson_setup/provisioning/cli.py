"""`mute-setup provision`."""

from importlib.util import find_spec
from typing import Annotated, Any

import typer

from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    print_table,
    show,
)
from jetson_setup.provisioning.selection import chosen_nodes


def provision(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all with a host.")
    ] = None,
    broker_only: Annotated[
        bool, typer.Option("--broker-only", help="Only bring the broker's rules up to date.")
    ] = False,
    new_ca: Annotated[
        bool, typer.Option("--new-ca", help="Replace the broker's CA, if its folder is lost.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Install or upgrade the broker, the coordinator and the nodes, over SSH."""
    if broker_only and (names or new_ca):
        raise MuteError("--broker-only goes with neither nodes nor --new-ca.")
    testbed, here = load_testbed(config), config.parent.absolute()
    if testbed.broker is None:
        raise MuteError(
            "The embedded broker serves one machine only. Name the coordinator's host in the "
            "config, as the boards reach it: 'broker: {host: NAME}'."
        )
    nodes = None if broker_only else chosen_nodes(testbed, here, names or [])
    if not find_spec("pyinfra"):
        raise MuteError("Provisioning needs pyinfra. In MUTE's folder: pip install '.[setup]'")
    from gevent import monkey

    # pyinfra's machines take turns on one thread, so sockets must yield. It makes no use of ssl.
    monkey.patch_all(ssl=False)
    from jetson_setup.provisioning import fleet

    rows = fleet.provision(testbed, here, nodes, new_ca)
    ok = not any(row["problem"] for row in rows)
    show({"ok": ok, "machines": rows}, as_json, _view)
    raise typer.Exit(0 if ok else 1)


def _view(document: dict[str, Any]) -> None:
    rows = document["machines"]
    cells = [(row["name"], row["state"], len(row["changes"])) for row in rows]
    print_table(["machine", "state", "changes"], cells)
    for row in rows:
        if row["problem"]:
            print(f"\n{row['name']}: {row['problem']}")
