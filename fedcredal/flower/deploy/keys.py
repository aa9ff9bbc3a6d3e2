"""What the server and a site need to connect: addresses, certificates and keys, kept private."""

import hashlib
import ipaddress
import os
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID
from pydantic import AfterValidator, Field

from fedcredal.data.files import read_text
from fedcredal.errors import InputError

_VALID_FOR = timedelta(days=5 * 365)
_MOST_BYTES = 1_000_000


def _host_and_port(address: str) -> str:
    parts = urlsplit(f"//{address}")
    plain = parts.netloc == address and address.isascii() and not {"@", " "} & set(address)
    if not (plain and parts.hostname and parts.port):
        raise ValueError("must be HOST:PORT, such as link.example.org:9092")
    return address


Address = Annotated[str, AfterValidator(_host_and_port)]
Port = Annotated[int, Field(ge=1, le=65535)]


def private_folder(folder: Path, *new: str) -> None:
    """Make a folder for its owner alone, in which the files `new` do not exist yet."""
    if taken := [name for name in new if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} already exists, and is never replaced")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None


def read_pem(path: Path) -> str:
    return read_text(path, _MOST_BYTES)


def write_private(path: Path, content: bytes) -> None:
    """Write a new file that only its owner can read. No file is ever replaced."""
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def certificates(hosts: list[str]) -> tuple[bytes, bytes, bytes]:
    """A new authority's certificate, and a certificate and key for `hosts`, all as PEM.

    The authority's key is thrown away, so nobody can issue a second certificate.
    """
    authority, server = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string("CN=fedcredal authority")
    now = datetime.now(UTC)

    def signed(
        subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        signs = key is authority
        public = key.public_key()
        builder = x509.CertificateBuilder(
            issuer,
            subject,
            public,
            x509.random_serial_number(),
            now - timedelta(1),
            now + _VALID_FOR,
        )
        usage = x509.KeyUsage(not signs, False, False, False, False, signs, signs, False, False)
        for critical in (x509.BasicConstraints(ca=signs, path_length=None), usage):
            builder = builder.add_extension(critical, critical=True)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(authority, hashes.SHA384()).public_bytes(Encoding.PEM)

    return (
        signed(issuer, authority),
        signed(
            x509.Name.from_rfc4514_string("CN=fedcredal SuperLink"),
            server,
            x509.SubjectAlternativeName(map(_alternative_name, hosts)),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        ),
        server.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def trusting(certificate: Path) -> ssl.SSLContext:
    """TLS that trusts this authority and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=read_pem(certificate))
    except InputError:
        raise
    except (ssl.SSLError, TypeError, ValueError):
        raise InputError(f"{certificate} is not a PEM certificate") from None
    return context


def site_keys() -> tuple[bytes, bytes]:
    """A private and a public key, in the OpenSSH forms that Flower's own commands take."""
    key = ec.generate_private_key(ec.SECP384R1())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption())
    return private, key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"


def private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    text = read_pem(path)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise InputError(f"other users can reach the private key {path}. Run: chmod 600 {path}")
    try:
        key = serialization.load_ssh_private_key(text.encode(), None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path} is not an OpenSSH ECDSA private key with no passphrase")
    return key


def public_key(path: Path) -> bytes:
    """The key in an OpenSSH .pub file, as the SuperLink stores it."""
    text = read_pem(path)
    if "PRIVATE KEY" in text:
        raise InputError(f"{path} is a private key, which must not leave its site. Use site.pub")
    try:
        key = serialization.load_ssh_public_key(text.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError(f"{path} is not an OpenSSH ECDSA public key")
    return stored_form(key)


def stored_form(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def fingerprint(pem: bytes) -> str:
    """128 bits for two people to compare aloud, whatever mail did to the line ends."""
    return hashlib.sha256(b"".join(pem.split())).digest()[:16].hex(" ", 2)


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
