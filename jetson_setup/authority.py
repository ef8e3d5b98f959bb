"""A testbed's certificate authority, kept in one folder. docs/security.md lists its files."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Literal, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.storage import exclusive, write_durably
from coordinator.protocol.wire.credentials import BROKER, CA_FILE, identity_file, subject
from coordinator.protocol.wire.topics import Peer

CRL_FILE = "revoked.crl"
SINCE = datetime(1970, 1, 1, tzinfo=timezone.utc)
"""A board with no battery starts in 1970, and must still accept its broker."""
LIFETIME = timedelta(days=20 * 365)
State = Literal["valid", "revoked"]
_USES = [
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
]


class Issued(NamedTuple):
    who: Peer
    state: State
    certificate: x509.Certificate


class Authority:
    """Every certificate is recorded before it is handed out, so that each can be revoked."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._own = folder, folder / "ca.pem"

    def issued(self) -> list[Issued]:
        files = (self.folder / "issued").glob("*.crt")
        found = [x509.load_pem_x509_certificate(file.read_bytes()) for file in files]
        revoked = {each.serial_number for each in self._revoked()} if found else set()
        return sorted(
            (
                Issued(_holder(each), "revoked" if each.serial_number in revoked else "valid", each)
                for each in found
            ),
            key=lambda each: (each.who, each.state, each.certificate.serial_number),
        )

    def holders(self) -> set[Peer]:
        return {each.who for each in self.issued() if each.state == "valid"}

    def shut_out(self) -> set[Peer]:
        """Those who were revoked, and have had no certificate since."""
        return {each.who for each in self.issued()} - self.holders()

    def succeeds(self, ca: str, revoked: str) -> bool:
        """Whether this is the CA of a broker with those two files, and has all its revocations."""
        public = self.folder / CA_FILE
        if not public.exists() or public.read_text().split() != ca.split():
            return False
        theirs = {each.serial_number for each in x509.load_pem_x509_crl(revoked.encode())}
        return theirs <= {each.serial_number for each in self._revoked()}

    def ensure(self, who: Peer, host: str | None = None) -> Path:
        """The file of `who`, which is issued if it is missing, revoked, or for another `host`."""
        file = identity_file(self.folder, who)
        if file.exists() and self._own.exists():
            held = x509.load_pem_x509_certificate(file.read_bytes())
            if Issued(who, "valid", held) in self.issued() and (not host or _names(held, host)):
                return file
        return self.issue(who, host)

    def issue(self, who: Peer, host: str | None = None) -> Path:
        """A new key and certificate. Only the broker's, which names its `host`, can serve."""
        with self._signing() as (ca, ca_key):
            key, purposes = _new_key(), ExtendedKeyUsageOID
            purpose = purposes.SERVER_AUTH if who == BROKER else purposes.CLIENT_AUTH
            draft = (
                _draft(subject(who), key, ca.subject, ca_key, ca.not_valid_after_utc)
                .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
                .add_extension(_usage("digital_signature"), critical=True)
                .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            )
            if host:
                draft = draft.add_extension(_alternative_name(host), critical=False)
            certificate = draft.sign(ca_key, hashes.SHA256())
            record = self.folder / "issued" / f"{certificate.serial_number:x}.crt"
            write_durably(record, certificate.public_bytes(Encoding.PEM))
            _write_identity(identity_file(self.folder, who), key, certificate)
        return identity_file(self.folder, who)

    def revoke(self, who: Peer) -> int:
        """Every certificate that `who` was ever given. How many were still valid."""
        with self._signing() as (ca, key):
            live = [each for each in self.issued() if each[:2] == (who, "valid")]
            now = datetime.now(timezone.utc)
            entry = x509.RevokedCertificateBuilder(revocation_date=now)
            added = [entry.serial_number(each.certificate.serial_number).build() for each in live]
            if added:
                self._write_list(ca, key, [*self._revoked(), *added])
            identity_file(self.folder, who).unlink(missing_ok=True)
        return len(live)

    @contextmanager
    def _signing(self) -> Iterator[tuple[x509.Certificate, ec.EllipticCurvePrivateKey]]:
        public = self.folder / CA_FILE
        with exclusive(self.folder, "mute-setup"):
            if not self._own.exists():
                if public.exists():
                    raise MuteError(
                        f"{self.folder} has the CA's certificate and not its key, ca.pem. "
                        "Run this on the machine that has it, or restore it from your backup."
                    )
                (self.folder / "issued").mkdir(exist_ok=True)
                _write_identity(self._own, *_new_authority())
            if not (self.folder / "issued").exists():
                raise MuteError(f"{self.folder} lacks issued/. Restore the whole of that folder.")
            own = self._own.read_bytes()
            ca = x509.load_pem_x509_certificate(own)
            key = serialization.load_pem_private_key(own, None)
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            if not public.exists():
                if not (self.folder / CRL_FILE).exists():
                    self._write_list(ca, key, [])
                write_durably(public, ca.public_bytes(Encoding.PEM))
            yield ca, key

    def _revoked(self) -> list[x509.RevokedCertificate]:
        return list(x509.load_pem_x509_crl((self.folder / CRL_FILE).read_bytes()))

    def _write_list(
        self,
        ca: x509.Certificate,
        key: ec.EllipticCurvePrivateKey,
        revoked: list[x509.RevokedCertificate],
    ) -> None:
        """It lasts as long as the CA, since a broker with an expired list refuses everyone."""
        draft = x509.CertificateRevocationListBuilder().issuer_name(ca.subject)
        draft = draft.last_update(SINCE).next_update(ca.not_valid_after_utc)
        for each in revoked:
            draft = draft.add_revoked_certificate(each)
        signed = draft.sign(key, hashes.SHA256())
        write_durably(self.folder / CRL_FILE, signed.public_bytes(Encoding.PEM))


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _new_authority() -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key, name = _new_key(), x509.Name.from_rfc4514_string("CN=MUTE testbed CA")
    draft = (
        _draft(name, key, name, key, datetime.now(timezone.utc) + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage("key_cert_sign", "crl_sign"), critical=True)
    )
    return key, draft.sign(key, hashes.SHA256())


def _draft(
    name: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    until: datetime,
) -> x509.CertificateBuilder:
    own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    serial = x509.random_serial_number()
    draft = x509.CertificateBuilder(issuer, name, key.public_key(), serial, SINCE, until)
    return draft.add_extension(own, critical=False).add_extension(signer, critical=False)


def _usage(*uses: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{use: use in uses for use in _USES})


def _alternative_name(host: str) -> x509.SubjectAlternativeName:
    try:
        return x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
    except ValueError:
        return x509.SubjectAlternativeName([x509.DNSName(host.encode("idna").decode())])


def _names(certificate: x509.Certificate, host: str) -> bool:
    return _alternative_name(host) in [each.value for each in certificate.extensions]


def _holder(certificate: x509.Certificate) -> Peer:
    role, name = (
        str(certificate.subject.get_attributes_for_oid(oid)[0].value)
        for oid in (NameOID.ORGANIZATIONAL_UNIT_NAME, NameOID.COMMON_NAME)
    )
    return Peer(role, name if role in ("node", "operator") else "")


def _write_identity(
    file: Path, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate
) -> None:
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())
    write_durably(file, secret + certificate.public_bytes(Encoding.PEM), mode=0o600)
