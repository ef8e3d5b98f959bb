"""A connection as this node. It has a client id of its own and publishes nothing."""

from contextlib import closing

from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.credentials import client_context
from coordinator.protocol.wire.link import MqttLink, broker_address
from coordinator.protocol.wire.topics import Peer, Topics
from edge_runtime.doctor.findings import Finding, Patient

PATIENCE_S = 10.0
FIX = (
    "Check that the broker runs, that `broker.host` and `broker.port` reach it through any "
    "firewall, and that this node's certificate is current."
)


def check(patient: Patient) -> Finding:
    testbed = patient.testbed
    topics = Topics(testbed.name, Peer("node", patient.name))
    if (address := broker_address(testbed)) is None:
        return Finding("skipped", "The embedded broker starts with the testbed, and has not yet.")
    try:
        tls = client_context(testbed, topics.me)
    except (MuteError, OSError):
        return Finding("skipped", "There is no usable certificate to connect with.")
    with closing(MqttLink(address, tls)) as link:
        link.open(topics.subscriptions, lambda *_: None)
        connected, trouble = link.connected.wait(PATIENCE_S), link.trouble
    if connected:
        how = "over mutual TLS" if tls else "without TLS"
        found = f"Connected to {address[0]}:{address[1]} {how}."
        return Finding("ok", found, facts={"tls": tls is not None})
    if testbed.broker is None:
        return Finding("warning", trouble, "The embedded broker runs only while `mute up` does.")
    return Finding("failed", trouble, FIX)
