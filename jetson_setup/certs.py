"""`mute-setup certs`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from coordinator.protocol.config.fields import NAME_PATTERN
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.errors import MuteError, unknown
from coordinator.protocol.host import commandline
from coordinator.protocol.host.commandline import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    say,
    show,
)
from coordinator.protocol.host.storage import write_durably
from coordinator.protocol.wire.topics import Peer
from jetson_setup import mosquitto
from jetson_setup.authority import Authority

app = commandline.new_app("The testbed's CA, and who holds a certificate from it.")
_APPLY = "`mute-setup provision --broker-only` tells the broker. Until then, nothing has changed."
Role = Literal["node", "operator", "coordinator"]
NameArgument = Annotated[str, typer.Argument(help="Of the node or the operator.")]


@app.command()
def issue(
    role: Role,
    name: NameArgument = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Give a certificate to one who has none, or was revoked. The first makes the CA."""
    testbed = load_testbed(config)
    who = _party(role, name)
    if role == "node":
        testbed.node(name)
    file = _authority(testbed).ensure(who)
    show({"file": str(file)}, as_json, lambda _: print(f"{file} holds the key and certificate."))
    say(f"Next: {_APPLY}")


@app.command()
def revoke(
    role: Role,
    name: NameArgument = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Shut out a node or an operator, until `issue` lets it in again. It deletes no data."""
    authority, who = _authority(load_testbed(config)), _party(role, name)
    known = {each.who.name for each in authority.issued() if each.who.role == who.role}
    if name not in known:
        raise unknown(f"{who.role} certificate", name, known)
    count = authority.revoke(who)
    show({"revoked": count}, as_json, lambda _: print(f"Revoked {count}."))
    say(f"Next: {_APPLY}")


@app.command("list")
def list_issued(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List every certificate that was issued."""
    columns = "role", "name", "state", "expires"
    rows = [
        (*each.who, each.state, each.certificate.not_valid_after_utc.date().isoformat())
        for each in _authority(load_testbed(config)).issued()
    ]
    document: dict[str, Any] = {"certificates": [dict(zip(columns, r, strict=True)) for r in rows]}
    show(document, as_json, lambda _: commandline.print_table(columns, rows))


@app.command()
def broker(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Write the settings, certificate and ACL for a Mosquitto that you run yourself."""
    testbed, folder = load_testbed(config), folder.absolute()
    if "\n" in str(folder):
        raise MuteError("Mosquitto cannot read from a folder with a line break in its name.")
    files = mosquitto.files(testbed, _authority(testbed), folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        write_durably(folder / name, content, mode=0o600)
    settings = str(folder / mosquitto.CONFIG_FILE)
    show(
        {"config": settings}, as_json, lambda _: print(f"Start or restart Mosquitto on {settings}")
    )


def _authority(testbed: Testbed) -> Authority:
    if not (testbed.broker and testbed.broker.tls):
        raise MuteError("This broker uses no TLS. Give it a host off loopback, or 'tls: true'.")
    return Authority(testbed.broker.certificates)


def _party(role: Role, name: str) -> Peer:
    if role == "coordinator":
        if name:
            raise MuteError("There is one coordinator, so give no name.")
    elif not re.fullmatch(NAME_PATTERN, name):
        raise MuteError(f"Name the {role} with up to 63 letters, digits, '-', '_' or '.'.")
    return Peer(role, name)
