"""Where each party's certificate is kept, and the TLS settings made from it."""

import getpass
import os
import re
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.x509.oid import NameOID

from coordinator.protocol.config.fields import NAME_PATTERN
from coordinator.protocol.config.testbed import Testbed
from coordinator.protocol.errors import MuteError
from coordinator.protocol.wire.topics import Peer

CA_FILE = "ca.crt"
BROKER = Peer("broker")


def identity_file(folder: Path, who: Peer) -> Path:
    """The private key and the certificate share a file, so that they are replaced together."""
    return folder / f"{'-'.join(filter(None, who))}.pem"


def subject(who: Peer) -> x509.Name:
    """The broker takes its text, `CN=node-1,OU=node`, for the client's user name."""
    role = x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, who.role)
    return x509.Name([role, x509.NameAttribute(NameOID.COMMON_NAME, who.name or who.role)])


def this_operator() -> Peer:
    """`MUTE_OPERATOR`, or else the login name. With TLS, it takes that operator's certificate."""
    if name := os.environ.get("MUTE_OPERATOR"):
        if not re.fullmatch(NAME_PATTERN, name):
            raise MuteError(f"MUTE_OPERATOR is {name!r}. Use letters, digits, '-', '_' and '.'.")
        return Peer("operator", name)
    login = re.sub(r"[^A-Za-z0-9]+", "-", getpass.getuser()).strip("-")[:63]
    return Peer("operator", login or "operator")


def client_context(testbed: Testbed, me: Peer) -> ssl.SSLContext | None:
    """It trusts the testbed's CA and no other. None if the broker does not use TLS."""
    if not (testbed.broker and testbed.broker.tls):
        return None
    folder = testbed.broker.certificates
    own = identity_file(folder, me)
    issue = " ".join(filter(None, ("mute-setup certs issue", *me)))
    for file in own, folder / CA_FILE:
        if not file.exists():
            raise MuteError(
                f"There is no {file}. Run `{issue}` where the testbed's CA is, and copy "
                f"{own.name} and {CA_FILE} from there."
            )
    if own.stat().st_mode & 0o077:
        raise MuteError(f"Other users can open {own}, which holds a private key. Use chmod 600.")
    try:
        context = ssl.create_default_context(cafile=folder / CA_FILE)
        context.load_cert_chain(own)
        found = x509.load_pem_x509_certificate(own.read_bytes()).subject
    except (ssl.SSLError, ValueError) as error:
        raise MuteError(f"{own} or {CA_FILE} beside it is damaged. Copy both again.") from error
    if found != subject(me):
        raise MuteError(f"{own} is the certificate of {found.rfc4514_string()}. Run `{issue}`.")
    return context
