"""Packet protection (RFC 9001 section 5, RFC 9369 section 3.3), for opening only."""

import hmac
from dataclasses import dataclass
from enum import IntEnum

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305


class Version(IntEnum):
    V1 = 0x00000001
    V2 = 0x6B3343CF
    REVERSO = 0x00791097


class Suite(IntEnum):
    AES_128_GCM = 0x1301
    AES_256_GCM = 0x1302
    CHACHA20 = 0x1303


SALT_V1 = bytes.fromhex("38762cf7f55934b34d179ae6a4c80cadccbb7f0a")
SALT_V2 = bytes.fromhex("0dede3def700a6db819381be6e269dcbf9bd2ed9")


def expand(secret: bytes, label: str, size: int) -> bytes:
    """HKDF-Expand-Label for outputs of one block. A secret is as long as its hash."""
    name = f"tls13 {label}".encode()
    info = size.to_bytes(2, "big") + bytes([len(name)]) + name + b"\x00\x01"
    return hmac.digest(secret, info, f"sha{8 * len(secret)}")[:size]


def initial_secret(version: Version, connection_id: bytes, from_client: bool) -> bytes:
    root = hmac.digest(SALT_V2 if version is Version.V2 else SALT_V1, connection_id, "sha256")
    return expand(root, "client in" if from_client else "server in", 32)


def expand_number(truncated: int, bits: int, expected: int) -> int:
    """The number nearest to `expected` that has these low bits."""
    window = 1 << bits
    nearest = expected + (truncated - expected + window // 2) % window - window // 2
    return nearest if nearest >= 0 else truncated


@dataclass(frozen=True)
class Opened:
    number: int
    generation: int  # key updates so far
    payload: bytes


class Opener:
    """Opens one sender's packets under one secret and its updates."""

    def __init__(self, version: Version, suite: Suite, secret: bytes) -> None:
        self._version = version
        self._suite = suite
        self._prefix = "quicv2" if version is Version.V2 else "quic"
        self._key_size = 16 if suite is Suite.AES_128_GCM else 32
        self._header_key = expand(secret, f"{self._prefix} hp", self._key_size)
        self._secret = secret
        self._generations: list[tuple[AESGCM | ChaCha20Poly1305, int]] = []
        self._generation = 0

    def open(self, packet: bytes, number_at: int, expected: int, application: bool) -> Opened | None:
        hinted = application and self._version is Version.REVERSO
        sample_at = number_at + (12 if hinted else 4)
        if len(packet) < sample_at + 16:
            return None
        mask = self._mask(packet[sample_at : sample_at + 16])
        long_header = packet[0] & 0x80
        first = packet[0] ^ (mask[0] & (0x0F if long_header else 0x1F))
        fields = bytes(a ^ b for a, b in zip(packet[number_at:sample_at], mask[1:], strict=False))
        size = (first & 3) + 1
        bits = 8 * size - 2 * hinted
        number = expand_number(int.from_bytes(fields[:size], "big") % (1 << bits), bits, expected)
        if hinted:
            # The packet number gives the size of the stream ID, and that the size of the offset.
            size += (fields[0] >> 6) + 1 + (fields[size] >> 6) + 1
        header = bytes([first]) + packet[1:number_at] + fields[:size]

        current = self._generation
        same_phase = long_header or (first >> 2) & 1 == current & 1
        for generation in (current,) if same_phase else (current + 1, abs(current - 1)):
            aead, iv = self._keys(generation)
            try:
                payload = aead.decrypt((iv ^ number).to_bytes(12, "big"), packet[len(header) :], header)
            except InvalidTag:
                continue
            self._generation = max(current, generation)
            return Opened(number, generation, payload)
        return None

    def _mask(self, sample: bytes) -> bytes:
        if self._suite is Suite.CHACHA20:
            return Cipher(algorithms.ChaCha20(self._header_key, sample), None).encryptor().update(bytes(16))
        return Cipher(algorithms.AES(self._header_key), modes.ECB()).encryptor().update(sample)

    def _keys(self, generation: int) -> tuple[AESGCM | ChaCha20Poly1305, int]:
        while len(self._generations) <= generation:
            key = expand(self._secret, f"{self._prefix} key", self._key_size)
            iv = int.from_bytes(expand(self._secret, f"{self._prefix} iv", 12), "big")
            self._generations.append((ChaCha20Poly1305(key) if self._suite is Suite.CHACHA20 else AESGCM(key), iv))
            self._secret = expand(self._secret, f"{self._prefix} ku", len(self._secret))
        return self._generations[generation]
