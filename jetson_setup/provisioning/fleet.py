"""Provisioning a whole testbed."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gevent
from paramiko import SSHException
from pyinfra.api.exceptions import PyinfraError

from coordinator.protocol.config.testbed import Node, Testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import say
from coordinator.protocol.host.storage import exclusive, write_durably
from coordinator.protocol.wire.credentials import this_operator
from coordinator.protocol.wire.topics import Peer
from jetson_setup.authority import Authority
from jetson_setup.provisioning import broker
from jetson_setup.provisioning.machine import is_this_machine, machines
from jetson_setup.provisioning.rollout import COORDINATOR, Outcome, Steps, roll_out
from jetson_setup.provisioning.target import Target


def provision(
    testbed: Testbed, here: Path, nodes: list[Node] | None, new_ca: bool
) -> list[dict[str, Any]]:
    """A row for each machine. `here` is the config's folder. With no `nodes`, the broker alone."""
    assert testbed.broker
    authority = Authority(testbed.broker.certificates)
    admitted = [node for node in nodes or () if _admitted(authority, node)]
    with (
        exclusive(testbed.state_dir / "provisioning", "`mute-setup provision`"),
        machines(_logins(testbed, here, admitted)) as found,
    ):
        lost = _together({label: machine.connect for label, machine in found.items()})
        for label in [each for each in found if each not in lost]:
            lost |= _together({label: found[label].become_root})
        if COORDINATOR in lost:
            raise MuteError(f"The coordinator's host, {testbed.broker.host}: {lost[COORDINATOR]}")
        hub = found[COORDINATOR]
        if testbed.broker.tls:
            if not new_ca:
                broker.check_authority(hub, authority)
            if not any(each.who.role == "operator" for each in authority.issued()):
                authority.ensure(this_operator())
        set_up_broker = partial(broker.set_up, hub, testbed, authority)
        if nodes is None:
            broker.check_reachable_as_before(hub, testbed, authority)
            outcome = Outcome(_together({COORDINATOR: set_up_broker}), {})
        else:
            targets: dict[str, Steps] = {
                node.name: Target(found[node.name], testbed, node, here) for node in admitted
            }
            targets |= {name: _Lost(reason) for name, reason in lost.items()}
            write_durably(testbed.provisioned_file, f"{testbed.broker.host}\n".encode())
            outcome = roll_out(targets, Target(hub, testbed, None, here), set_up_broker, _together)
    failed = outcome.failed | lost
    return [
        {
            "name": label,
            "state": _state(label in failed, label in outcome.held, bool(machine.changes)),
            "changes": machine.changes,
            "problem": failed.get(label) or outcome.held.get(label),
        }
        for label, machine in found.items()
    ]


class _Lost:
    """A node that was not reached. It counts as one that did not take the release."""

    is_upgrade = False

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def prepare(self) -> None:
        raise MuteError(self._reason)

    activate = prepare


def _state(failed: bool, held: bool, changed: bool) -> str:
    return "failed" if failed else "held" if held else "changed" if changed else "unchanged"


def _admitted(authority: Authority, node: Node) -> bool:
    if revoked := Peer("node", node.name) in authority.shut_out():
        say(f"{node.name} is revoked, and left out. `mute-setup certs issue` lets it in again.")
    return not revoked


def _logins(testbed: Testbed, here: Path, nodes: list[Node]) -> dict[str, dict[str, Any] | None]:
    assert testbed.broker
    setup, host = testbed.setup, testbed.broker.host

    def login(host: str | None, user: str | None) -> dict[str, Any]:
        # Not as `ssh_key`, which turns off the agent that holds a key with a passphrase.
        key = setup.ssh_key and {"key_filename": str(here / setup.ssh_key)}
        given: dict[str, Any] = {"ssh_hostname": host, "ssh_user": user, "ssh_port": setup.ssh_port}
        given["ssh_paramiko_connect_kwargs"] = key
        return {name: value for name, value in given.items() if value}

    local = setup.coordinator_user is None and is_this_machine(host)
    own = None if local else login(host, setup.coordinator_user)
    return {COORDINATOR: own} | {node.name: login(node.host, setup.user) for node in nodes}


def _together(jobs: Mapping[str, Callable[[], object]]) -> dict[str, str]:
    def attempt(job: Callable[[], object]) -> str | None:
        try:
            job()
        except MuteError as error:
            return str(error)
        except (OSError, EOFError, SSHException, PyinfraError) as error:
            return f"{type(error).__name__}: {error}. Provision again, and it goes on from there."
        return None

    running = {label: gevent.spawn(attempt, job) for label, job in jobs.items()}
    return {label: problem for label, each in running.items() if (problem := each.get())}
