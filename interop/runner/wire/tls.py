"""The few parts of a TLS 1.3 handshake that the checks ask about."""

from dataclasses import dataclass
from enum import IntEnum

from .frames import Reader


class Message(IntEnum):
    CLIENT_HELLO = 1
    SERVER_HELLO = 2
    ENCRYPTED_EXTENSIONS = 8
    CERTIFICATE = 11


class Extension(IntEnum):
    ALPN = 16
    PRE_SHARED_KEY = 41
    EARLY_DATA = 42
    TRANSPORT_PARAMETERS = 57


class Parameter(IntEnum):
    INITIAL_MAX_STREAMS_BIDI = 0x08
    PREFERRED_ADDRESS = 0x0D


@dataclass(frozen=True)
class Hello:
    random: bytes
    suites: list[int]
    extensions: dict[int, bytes]


def messages(stream: bytes) -> dict[int, bytes]:
    """The last whole message of each type."""
    found = {}
    while len(stream) >= (end := 4 + int.from_bytes(stream[1:4], "big")):
        found[stream[0]] = stream[4:end]
        stream = stream[end:]
    return found


def extensions(block: bytes) -> dict[int, bytes]:
    reader = Reader(Reader(block).vector(2))
    found = {}
    while reader.left:
        kind = reader.number(2)
        found[kind] = reader.vector(2)
    return found


def hello(body: bytes, from_client: bool) -> Hello:
    reader = Reader(body[2:])
    random = reader.take(32)
    reader.vector(1)  # session ID
    suites = reader.vector(2) if from_client else reader.take(2)
    reader.take(2 if from_client else 1)  # compression
    numbers = [int.from_bytes(suites[at : at + 2], "big") for at in range(0, len(suites), 2)]
    return Hello(random, numbers, extensions(reader.take(reader.left)))


def transport_parameters(block: bytes) -> dict[int, bytes]:
    reader = Reader(block)
    found = {}
    while reader.left:
        kind = reader.varint()
        found[kind] = reader.take(reader.varint())
    return found


def read_key_log(text: str) -> dict[tuple[str, bytes], bytes]:
    """Maps a label and a client random to the secret."""
    rows = (line.split() for line in text.splitlines() if not line.startswith("#"))
    return {(row[0], bytes.fromhex(row[1])): bytes.fromhex(row[2]) for row in rows if len(row) == 3}
