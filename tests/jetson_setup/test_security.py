"""Certificates and the ACL, against a real Mosquitto on the settings that `certs broker` writes."""

import queue
import shutil
import socket
import ssl
import stat
import subprocess
import time
from concurrent.futures import wait
from contextlib import ExitStack

import pytest
from support import BIN, cli, cli_json, refusal, wait_until, write_config

from coordinator.protocol.config.broker import Broker
from coordinator.protocol.config.loading import load_testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.commands import Delete
from coordinator.protocol.wire.credentials import BROKER, client_context, identity_file
from coordinator.protocol.wire.endpoint import Endpoint
from coordinator.protocol.wire.link import MqttLink
from coordinator.protocol.wire.messages import Selection
from coordinator.protocol.wire.topics import COORDINATOR, Peer, Topics
from jetson_setup import mosquitto
from jetson_setup.authority import Authority

pytestmark = pytest.mark.system

ONE, TWO, ADA = Peer("node", "node-1"), Peer("node", "node-2"), Peer("operator", "ada")
BROADCAST = "mute/testbed/coordinator/broadcast"
PATIENCE = 60


class Secured:
    def __init__(self, folder, stack):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = probe.getsockname()
        broker = {"host": "127.0.0.1", "port": self.address[1], "tls": True}
        self.config = write_config(folder, broker=broker)
        self.testbed, self._stack = load_testbed(self.config), stack
        self.authority = Authority(self.testbed.broker.certificates)
        for who in COORDINATOR, ONE, TWO, ADA:
            self.authority.issue(who)
        self.log, self.process = folder / "mosquitto.log", None
        stack.callback(self.stop)
        self.restart()

    def restart(self):
        self.stop()
        place = self.config.parent / "the broker"
        place.mkdir(exist_ok=True)
        for name, content in mosquitto.files(self.testbed, self.authority, place).items():
            # Started by root, Mosquitto would change to a user who cannot read the folder.
            (place / name).write_bytes(b"user root\n" * (name == "mosquitto.conf") + content)
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        with self.log.open("w") as log:
            self.process = subprocess.Popen([program, "-c", place / "mosquitto.conf"], stderr=log)
        wait_until(lambda: " running" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def link(self, context, topic="#"):
        link = MqttLink(self.address, context)
        link.heard = queue.SimpleQueue()
        link.open([topic], lambda *message: link.heard.put(message))
        self._stack.callback(link.close)
        return link

    def join(self, who):
        """Subscribed to everything, so that only the ACL limits what it hears."""
        link = self.link(client_context(self.testbed, who))
        assert link.connected.wait(PATIENCE), link.trouble
        return link

    def refused(self, context):
        link = self.link(context)
        wait_until(lambda: link.connected.is_set() or "No broker" not in link.trouble, PATIENCE)
        assert not link.connected.is_set()
        return link.trouble


@pytest.fixture
def secured(tmp_path):
    with ExitStack() as stack:
        yield Secured(tmp_path, stack)


def passed(sender, listener, topics, allowed):
    """Those of `topics` that arrive. The broker keeps one client's order, so `allowed` is last."""
    for topic in topics:
        sender.publish(topic, b"")
    sender.publish(allowed, b"end")
    return [
        topic for topic, _ in iter(lambda: listener.heard.get(timeout=PATIENCE), (allowed, b"end"))
    ]


def test_a_client_with_no_certificate_is_refused(secured):
    trusting = ssl.create_default_context(cafile=secured.authority.folder / "ca.crt")
    assert "refused" in secured.refused(trusting)
    assert "ask for TLS" in secured.refused(None)


def test_another_testbeds_certificate_is_refused_and_its_broker_is_not_trusted(secured, tmp_path):
    foreign = Authority(tmp_path / "foreign").issue(ONE)
    context = ssl.create_default_context(cafile=secured.authority.folder / "ca.crt")
    context.load_cert_chain(foreign)
    assert "refused" in secured.refused(context)
    assert "not trusted" in secured.refused(
        ssl.create_default_context(cafile=foreign.parent / "ca.crt")
    )


def test_a_revoked_certificate_stays_refused_when_the_node_gets_a_new_one(secured):
    stolen, connected = client_context(secured.testbed, ONE), secured.join(ONE)
    assert cli_json("mute-setup", "certs", "revoke", *ONE, "-c", secured.config) == {"revoked": 1}
    assert secured.authority.shut_out() == {ONE}
    secured.restart()
    wait_until(lambda: "revoked" in connected.trouble, PATIENCE)
    assert not connected.connected.is_set()
    cli_json("mute-setup", "certs", "issue", *ONE, "-c", secured.config)
    secured.restart()
    secured.join(ONE)
    assert "revoked" in secured.refused(stolen)
    listed = cli_json("mute-setup", "certs", "list", "-c", secured.config)["certificates"]
    assert [each["state"] for each in listed if each["name"] == "node-1"] == ["revoked", "valid"]


def test_a_node_cannot_pose_as_another_or_as_an_operator(secured):
    coordinator, node = secured.join(COORDINATOR), secured.join(ONE)
    ends = "node/node-2/up", "node/node-2/heartbeat", "operator/ada/up", "operator/node-1/up"
    own = "mute/testbed/node/node-1/heartbeat"
    tried = [own, *(f"mute/testbed/{end}" for end in ends)]
    assert passed(node, coordinator, tried, "mute/testbed/node/node-1/up") == [own]


def test_an_operator_cannot_pose_as_another(secured):
    coordinator, ada = secured.join(COORDINATOR), secured.join(ADA)
    tried = "mute/testbed/operator/bo/up", "mute/testbed/node/node-1/up"
    assert passed(ada, coordinator, tried, "mute/testbed/operator/ada/up") == []


def test_only_the_coordinator_broadcasts_and_a_node_hears_nothing_meant_for_others(secured):
    coordinator, one, two = map(secured.join, (COORDINATOR, ONE, TWO))
    to_two, up = "mute/testbed/coordinator/node/node-2", "mute/testbed/node/node-1/up"
    assert passed(one, coordinator, [BROADCAST, to_two], up) == []
    others = "mute/testbed/coordinator/node/node-1", "mute/testbed/coordinator/operator/ada"
    assert passed(coordinator, two, [*others, BROADCAST], to_two) == [BROADCAST]


def test_only_an_operator_can_delete_and_the_ledger_says_who(secured, lab, monkeypatch):
    write_config(
        lab.folder, broker=secured.testbed.document()["broker"], timeouts={"startup": "1 s"}
    )
    config, testbed = lab.folder / "testbed.yaml", secured.testbed
    served = subprocess.Popen([BIN / "mute", "serve", "-c", config])
    try:
        selection = Selection(granularity="client", targets=("node-2",))
        delete, replies = Delete(selection=selection, method="mute", token="t"), []
        for posing_as in ADA, ONE:
            link = MqttLink(secured.address, client_context(testbed, ONE))
            with Endpoint(link, Topics(testbed.name, posing_as)) as node:
                replies.append(node.call(COORDINATOR, delete))
                wait(replies[-1:], PATIENCE if posing_as == ONE else 3)
        assert not replies[0].done()
        assert replies[1].result(0).reason == "Only an operator can give commands."
        assert lab.ledger.requests() == []
        monkeypatch.setenv("MUTE_OPERATOR", "bo")
        assert "certs issue operator bo" in refusal(cli("mute", "status", "-c", config))
        monkeypatch.setenv("MUTE_OPERATOR", "ada")
        done = cli_json("mute", "delete", "client", "node-2", "--yes", "-c", config)
        assert done["operator"] == lab.ledger.requests()[0].operator == "ada"
    finally:
        served.kill()
        served.wait()


def test_a_node_that_left_the_config_loses_its_topics(secured):
    without = secured.testbed.model_copy(update={"nodes": secured.testbed.nodes[1:]})
    acl = mosquitto.files(without, secured.authority, secured.config.parent)["acl"]
    assert b"node-2" in acl
    assert b"node-1" not in acl


def test_a_board_whose_clock_says_1970_trusts_the_broker_and_no_node_can_be_one(tmp_path):
    authority = Authority(tmp_path / "certs")
    broker, node = authority.issue(BROKER, "lab.example"), authority.issue(ONE)

    def verifies(file, when):
        options = "-x509_strict", "-purpose", "sslserver", "-attime", str(int(when))
        command = ["openssl", "verify", *options, "-CAfile", authority.folder / "ca.crt", file]
        return subprocess.run(command, capture_output=True).returncode == 0

    assert verifies(broker, 30)
    assert verifies(broker, time.time())
    assert not verifies(node, time.time())


def test_certificates_are_kept_until_the_host_changes_and_keys_are_private(tmp_path):
    authority = Authority(tmp_path / "certs")
    first = authority.ensure(BROKER, "lab.example").read_bytes()
    assert authority.ensure(BROKER, "lab.example").read_bytes() == first
    assert authority.ensure(BROKER, "10.0.0.2").read_bytes() != first
    files = [file for file in authority.folder.rglob("*") if file.is_file()]
    secret = [file for file in files if b"PRIVATE KEY" in file.read_bytes()]
    assert {stat.S_IMODE(file.stat().st_mode) for file in secret} == {0o600}
    shutil.rmtree(authority.folder / "issued")
    with pytest.raises(MuteError, match="lacks issued"):
        authority.ensure(ADA)
    (authority.folder / "ca.pem").unlink()
    with pytest.raises(MuteError, match="not its key"):
        authority.ensure(ADA)


def test_a_lost_or_stale_folder_does_not_succeed_the_brokers(tmp_path):
    authority, foreign = Authority(tmp_path / "certs"), Authority(tmp_path / "foreign")
    for each in authority, foreign:
        each.issue(ONE)
    stale = Authority(shutil.copytree(authority.folder, tmp_path / "stale"))
    authority.revoke(ONE)
    brokers = [(authority.folder / name).read_text() for name in ("ca.crt", "revoked.crl")]
    candidates = authority, stale, foreign, Authority(tmp_path / "lost")
    assert [each.succeeds(*brokers) for each in candidates] == [True, False, False, False]


def test_a_key_that_is_open_damaged_or_anothers_is_named(secured):
    own = identity_file(secured.authority.folder, ONE)
    faults = {
        "chmod 600": lambda: own.chmod(0o644),
        "certificate of CN=node-2": lambda: shutil.copy(own.with_name("node-node-2.pem"), own),
        "damaged": lambda: own.write_bytes(own.read_bytes()[:300]),
    }
    for said, fault in faults.items():
        fault()
        with pytest.raises(MuteError, match=said):
            client_context(secured.testbed, ONE)


@pytest.mark.parametrize(
    ("given", "tls", "port"),
    [
        ({"host": "lab.example"}, True, 8883),
        ({"host": "lab.example", "allow_plaintext": True}, False, 1883),
        ({"host": "localhost"}, False, 1883),
        ({"host": "::1", "tls": True, "port": 9}, True, 9),
    ],
)
def test_tls_is_the_default_off_loopback(given, tls, port):
    assert (Broker(**given).tls, Broker(**given).port) == (tls, port)
