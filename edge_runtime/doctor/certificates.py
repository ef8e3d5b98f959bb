"""The node's identity, and the CA that vouches for it."""

from datetime import timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from coordinator.protocol.config.broker import is_loopback
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.credentials import CA_FILE, client_context, identity_file
from coordinator.protocol.wire.topics import Peer
from edge_runtime.doctor import clock
from edge_runtime.doctor.findings import Finding, Patient, combined, described

NEAR_EXPIRY = timedelta(days=30)
FIX = "Run `mute-setup provision`, which installs both files for the service user, with mode 0600."


def check(patient: Patient) -> Finding:
    broker, me = patient.testbed.broker, Peer("node", patient.name)
    if broker and not broker.tls and not is_loopback(broker.host):
        found = f"Traffic to {broker.host} is neither encrypted nor authenticated."
        return Finding("warning", found, "Remove `broker.allow_plaintext`, and provision again.")
    if not (broker and broker.tls):
        return Finding("skipped", "The broker is on this machine, and does not use TLS.")
    try:
        client_context(patient.testbed, me)
    except (MuteError, OSError) as error:
        return Finding("failed", described(error), FIX)
    files = identity_file(broker.certificates, me), broker.certificates / CA_FILE
    own, ca = (x509.load_pem_x509_certificate(file.read_bytes()) for file in files)
    renew = f"Run `mute-setup certs issue node {me.name}` where the CA is, and provision again."
    try:
        own.verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature):
        return Finding("failed", f"{files[0]} was not signed by {files[1]}.", renew)
    signed = Finding("ok", f"{files[0].name} is this node's, private, and signed by {CA_FILE}.")
    new_ca = "Make a new CA, issue every certificate again, and provision the whole testbed."
    return combined([signed, _dates("It", own, renew), _dates(CA_FILE, ca, new_ca)], {})


def _dates(what: str, certificate: x509.Certificate, renew: str) -> Finding:
    now, start, end = clock.now(), certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if now < start:
        found = f"{what} is not valid before {start:%Y-%m-%d %H:%M} UTC."
        return Finding("failed", found, f"This clock, or the issuer's, is wrong. {clock.FIX}")
    if now > end:
        return Finding("failed", f"{what} expired on {end:%Y-%m-%d}.", renew)
    if end - now < NEAR_EXPIRY:
        return Finding("warning", f"{what} expires soon, on {end:%Y-%m-%d}.", renew)
    return Finding("ok", f"{what} is valid until {end:%Y-%m-%d}.")
