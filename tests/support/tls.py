"""A throw-away certificate authority, and server certificates from it."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


@dataclass(frozen=True)
class Tls:
    #: For the server.
    ssl_context: ssl.SSLContext
    #: For the client, as SSL_CERT_FILE.
    ca_file: Path


def make_tls(folder, names=("localhost", "127.0.0.1"), *, expired=False):
    """A new authority, and a certificate for `names`. Other names, or `expired`, make a bad one."""
    ca_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name = _name(f"Test authority {x509.random_serial_number():x}")
    now = datetime.now(UTC)

    def issue(subject, key, days_left, critical, other):
        builder = x509.CertificateBuilder(
            issuer_name=ca_name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=7),
            not_valid_after=now + timedelta(days=days_left),
        )
        # Python 3.13 and later refuse a chain without key identifiers and key usage.
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        ]
        for extension in (*critical, *other, *identifiers):
            builder = builder.add_extension(extension, critical=extension in critical)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    authority = issue(ca_name, ca_key, 7, [x509.BasicConstraints(True, 0), signs_certificates], [])
    server = issue(
        _name("Test server"),
        server_key,
        -1 if expired else 7,
        [x509.BasicConstraints(False, None)],
        [
            x509.SubjectAlternativeName([_alternative(name) for name in names]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        ],
    )

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    ca_file, server_file = folder / "ca.pem", folder / "server.pem"
    ca_file.write_bytes(authority)
    secret = server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    server_file.write_bytes(secret + server)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server_file)
    return Tls(context, ca_file)


def _name(text):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
