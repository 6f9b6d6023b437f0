"""Throwaway certificates for the loopback addresses."""

import base64
import hashlib
import os
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat


def write_chain(folder: Path, length: int) -> None:
    """Writes ca.pem, priv.key and a cert.pem of `length` certificates, leaf first."""
    names: list[x509.GeneralName] = [x509.IPAddress(ip_address(host)) for host in ("127.0.0.1", "::1")]
    names.append(x509.DNSName("localhost"))
    if length > 1:
        # Random names make the chain too large for a first flight, compressed or not.
        names += [x509.DNSName(f"{os.urandom(30).hex()}.test") for _ in range(80)]

    now = datetime.now(UTC)
    chain: list[x509.Certificate] = []
    issuer_key = key = ec.generate_private_key(ec.SECP256R1())
    for depth in range(length + 1):
        subject = x509.Name.from_rfc4514_string(f"CN=revquic interop {depth}")
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(chain[-1].subject if chain else subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=7))
            .add_extension(x509.BasicConstraints(ca=depth < length, path_length=None), critical=True)
        )
        if depth == length:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        chain.append(builder.sign(issuer_key, hashes.SHA256()))
        issuer_key, key = key, ec.generate_private_key(ec.SECP256R1())

    root, *sent = (certificate.public_bytes(Encoding.PEM) for certificate in chain)
    (folder / "ca.pem").write_bytes(root)
    (folder / "cert.pem").write_bytes(b"".join(reversed(sent)))
    (folder / "priv.key").write_bytes(issuer_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def key_fingerprint(certificate: Path) -> str:
    """The form in which Chromium is told to trust a key."""
    key = x509.load_pem_x509_certificate(certificate.read_bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return base64.b64encode(digest).decode()
