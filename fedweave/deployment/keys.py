"""The fleet's certificate authority, the server's certificate, and the devices' keys."""

import ipaddress
import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from fedweave.deployment.record import LOOPBACK
from fedweave_core.paths import write_atomically

AUTHORITY_DAYS = 7305
SERVER_DAYS = 825
_AUTHORITY = x509.Name.from_rfc4514_string("CN=fedweave fleet authority")
_SERVER = x509.Name.from_rfc4514_string("CN=fedweave server")


def write_secret(path: Path, content: bytes) -> None:
    """Create an owner-only file. Raises FileExistsError instead of replacing one."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


def create_authority(folder: Path) -> None:
    """Write ca.key, ca.crt and server.key."""
    _create_key(folder / "server.key", PrivateFormat.PKCS8)
    key = _create_key(folder / "ca.key", PrivateFormat.PKCS8)
    signs_certificates_only = x509.KeyUsage(
        key_cert_sign=True,
        crl_sign=True,
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        _certificate(_AUTHORITY, key, AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates_only, critical=True)
        .sign(key, hashes.SHA384())
    )
    write_atomically(folder / "ca.crt", certificate.public_bytes(Encoding.PEM))


def certify_server(folder: Path, hosts: Iterable[str]) -> None:
    """Write a fresh server.crt. Devices trust the authority, so their bundles stay valid."""
    authority = _read_key(folder / "ca.key")
    names = map(_general_name, dict.fromkeys([*hosts, "localhost", LOOPBACK]))
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key())
    certificate = (
        _certificate(_SERVER, _read_key(folder / "server.key"), SERVER_DAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(issuer, critical=False)
        .sign(authority, hashes.SHA384())
    )
    write_atomically(folder / "server.crt", certificate.public_bytes(Encoding.PEM))


def create_node_key(path: Path) -> str:
    """Write a private key as a SuperNode reads it, and return the public key as the link does."""
    public_key = _create_key(path, PrivateFormat.OpenSSH).public_key()
    return public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def days_left(certificate: bytes) -> int:
    """Whole days until a PEM certificate expires; negative once it has."""
    expiry = x509.load_pem_x509_certificate(certificate).not_valid_after_utc
    return (expiry - datetime.now(UTC)).days


def _create_key(path: Path, form: PrivateFormat) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP384R1())
    write_secret(path, key.private_bytes(Encoding.PEM, form, serialization.NoEncryption()))
    return key


def _read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=_AUTHORITY,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),  # for a device whose clock is a little behind
        not_valid_after=now + timedelta(days=days),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
