"""One machine, as root, through pyinfra."""

import io
import logging
import os
import shlex
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from getpass import getpass
from pathlib import Path, PurePosixPath
from typing import Any

from pyinfra.api.config import Config
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.inventory import Inventory
from pyinfra.api.state import State
from pyinfra.context import ctx_host, ctx_state
from pyinfra.operations import files

from coordinator.protocol.config.setup import PASSWORD_VARIABLE
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import say

_LAST_LINES = 40


class Machine:
    def __init__(self, label: str, host: Host, passwords: list[str]) -> None:
        """`passwords` are those that have worked for sudo. Machines share the list."""
        self.label, self._host = label, host
        self._passwords = passwords
        self._root: dict[str, Any] = {}
        self.changes: list[str] = []

    def connect(self) -> None:
        try:
            self._host.connect(show_errors=False, raise_exceptions=True)
        except PyinfraError as error:
            raise MuteError(
                f"No SSH login: {error}. Check that `ssh` itself gets in. A board that was "
                "flashed again has a new host key: forget the old one with `ssh-keygen -R`."
            ) from error
        if client := getattr(self._host.connector, "client", None):
            # Else a board that loses power during a quiet step is waited for without end.
            client.get_transport().set_keepalive(30)

    def become_root(self) -> None:
        """Only once all have connected: a prompt for a password holds up every machine."""
        if self.ask("id -u") != "0":
            self._root = self._sudo()

    def changing(self, what: str) -> None:
        self.changes.append(what)
        say(f"{self.label}: {what}")

    def ask(self, script: str) -> str | None:
        """What it printed, or None if it failed."""
        done, output = self._shell(script)
        return str(output.stdout).strip() if done else None

    def run(self, script: str, failure: str) -> str:
        """It waits for any script that an interrupted run has left going."""
        done, output = self._shell(f"exec 9>/run/mute-setup.lock; flock 9\n{script}")
        if not done:
            raise MuteError("\n".join([f"{failure}:", *output.output_lines[-_LAST_LINES:]]))
        return str(output.stdout)

    def do(self, what: str, operation: Callable[..., Any], **arguments: Any) -> bool:
        """One of pyinfra's operations. Whether it changed anything."""
        with ctx_host.use(self._host):
            result = operation(name=what, _ignore_errors=True, **self._root, **arguments)
        if result.did_error():
            said = [*result.stdout_lines, *result.stderr_lines][-_LAST_LINES:]
            raise MuteError("\n".join([f"Could not {what}:", *said]))
        return bool(result.did_change())

    def ensure(self, what: str, operation: Callable[..., Any], **arguments: Any) -> None:
        if self.do(what, operation, **arguments):
            self.changing(what)

    def put(self, source: bytes | Path, target: PurePosixPath, mode: str = "644") -> bool:
        """For public files only: pyinfra stages an upload where other users can read it."""
        self.run(command("mkdir", "-p", target.parent), f"Could not make {target.parent}")
        stream = io.BytesIO(source) if isinstance(source, bytes) else str(source)
        options = {"user": "root", "group": "root", "mode": mode, "create_remote_dir": False}
        return self.do(f"upload {target}", files.put, src=stream, dest=str(target), **options)

    def _shell(self, script: str) -> tuple[bool, Any]:
        """The script goes over stdin, so that `ps` and sudo's log show nothing of it."""
        whole = f"set -e; umask 022; cd /; export LC_ALL=C.UTF-8\n{{\n{script}\n}} </dev/null"
        return self._host.run_shell_command("sh -s", _stdin=whole, **self._root)

    def _sudo(self) -> dict[str, Any]:
        if self.ask("sudo -k -n true 2>/dev/null") is not None:
            return {"_sudo": True}
        for password in self._guesses():
            root: dict[str, Any] = {"_sudo": True, "_sudo_password": password}
            if password and self._host.run_shell_command("true", **root)[0]:
                self._passwords.insert(0, password)
                return root
        raise MuteError(
            f"sudo needs the login's password. Type it when asked, or set {PASSWORD_VARIABLE}."
        )

    def _guesses(self) -> Iterator[str]:
        yield from dict.fromkeys(self._passwords)
        if sys.stdin.isatty():
            yield getpass(f"Password for sudo on {self.label}: ")


@contextmanager
def machines(logins: Mapping[str, dict[str, Any] | None]) -> Iterator[dict[str, Machine]]:
    """By label. A login is pyinfra's SSH settings, or None for this machine."""
    logging.getLogger("pyinfra").disabled = True
    logging.getLogger("paramiko").addHandler(logging.NullHandler())
    names = {label: label if login else "@local" for label, login in logins.items()}
    inventory = Inventory(([(names[label], login or {}) for label, login in logins.items()], {}))
    state = State(inventory, Config(PARALLEL=len(logins)), check_for_changes=False)
    # Operations then run as they are called, so that each step can depend on the last.
    state.is_executing = True
    passwords = [os.environ[PASSWORD_VARIABLE]] if PASSWORD_VARIABLE in os.environ else []
    found = {
        label: Machine(label, inventory.get_host(name), passwords) for label, name in names.items()
    }
    with ctx_state.use(state):
        yield found
        for host in inventory:
            if host.connected:
                host.disconnect()


def command(*words: object) -> str:
    return shlex.join(map(str, words))


def is_this_machine(host: str) -> bool:
    try:
        socket.create_server((host, 0)).close()
    except OSError:
        return False
    return True
