"""Frames, read forwards or, in VReverso, from the end of the payload."""

from dataclasses import dataclass
from enum import IntEnum


class MalformedError(Exception):
    """The bytes are not what the format asks for."""


class Reader:
    def __init__(self, data: bytes, backwards: bool = False) -> None:
        self._data = data
        self._backwards = backwards
        self.left = len(data)

    def take(self, size: int) -> bytes:
        if size > self.left:
            raise MalformedError("truncated")
        self.left -= size
        start = self.left if self._backwards else len(self._data) - self.left - size
        return self._data[start : start + size]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")

    def vector(self, length_size: int) -> bytes:
        return self.take(self.number(length_size))

    def varint(self) -> int:
        if not self.left:
            raise MalformedError("truncated")
        if self._backwards:
            return self.number(1 << (self._data[self.left - 1] & 3)) >> 2
        size = 1 << (self._data[-self.left] >> 6)
        return self.number(size) & ((1 << (8 * size - 2)) - 1)


class Type(IntEnum):
    PADDING = 0x00
    PING = 0x01
    ACK = 0x02
    ACK_ECN = 0x03
    RESET_STREAM = 0x04
    STOP_SENDING = 0x05
    CRYPTO = 0x06
    NEW_TOKEN = 0x07
    STREAM = 0x08
    MAX_DATA = 0x10
    MAX_STREAM_DATA = 0x11
    MAX_STREAMS_BIDI = 0x12
    MAX_STREAMS_UNI = 0x13
    DATA_BLOCKED = 0x14
    STREAM_DATA_BLOCKED = 0x15
    STREAMS_BLOCKED_BIDI = 0x16
    STREAMS_BLOCKED_UNI = 0x17
    NEW_CONNECTION_ID = 0x18
    RETIRE_CONNECTION_ID = 0x19
    PATH_CHALLENGE = 0x1A
    PATH_RESPONSE = 0x1B
    TRANSPORT_CLOSE = 0x1C
    APPLICATION_CLOSE = 0x1D
    HANDSHAKE_DONE = 0x1E
    IMMEDIATE_ACK = 0x1F
    ACK_FREQUENCY = 0xAF


# How many varints each frame starts with. For most, that is the whole frame.
LEADING_VARINTS = {
    Type.ACK: 4,
    Type.ACK_ECN: 4,
    Type.RESET_STREAM: 3,
    Type.STOP_SENDING: 2,
    Type.CRYPTO: 1,
    Type.STREAM: 1,
    Type.MAX_DATA: 1,
    Type.MAX_STREAM_DATA: 2,
    Type.MAX_STREAMS_BIDI: 1,
    Type.MAX_STREAMS_UNI: 1,
    Type.DATA_BLOCKED: 1,
    Type.STREAM_DATA_BLOCKED: 2,
    Type.STREAMS_BLOCKED_BIDI: 1,
    Type.STREAMS_BLOCKED_UNI: 1,
    Type.NEW_CONNECTION_ID: 2,
    Type.RETIRE_CONNECTION_ID: 1,
    Type.TRANSPORT_CLOSE: 2,
    Type.APPLICATION_CLOSE: 1,
    Type.ACK_FREQUENCY: 4,
}


@dataclass(frozen=True)
class Frame:
    """`fields` are the frame's integers in the order of RFC 9000; STREAM has ID, offset and FIN."""

    type: Type
    fields: tuple[int, ...]
    data: bytes

    def __str__(self) -> str:
        closes = self.type in (Type.TRANSPORT_CLOSE, Type.APPLICATION_CLOSE)
        data = f" {self.data!r}" if closes else f"+{len(self.data)}" if self.data else ""
        return f"{self.type.name}{list(self.fields) or ''}{data}"


def parse_frames(payload: bytes, backwards: bool) -> list[Frame]:
    """Returns every frame but PADDING."""
    reader = Reader(payload, backwards)
    frames = []
    while reader.left:
        if code := reader.varint():
            frames.append(_parse_frame(code, reader))
    return frames


def _parse_frame(code: int, reader: Reader) -> Frame:
    try:
        kind = Type.STREAM if code & ~7 == Type.STREAM else Type(code)
    except ValueError:
        raise MalformedError(f"unknown frame type {code:#x}") from None
    fields = [reader.varint() for _ in range(LEADING_VARINTS.get(kind, 0))]
    data = b""
    match kind:
        case Type.ACK | Type.ACK_ECN:
            fields += [reader.varint() for _ in range(2 * fields[2] + 3 * (kind is Type.ACK_ECN))]
        case Type.STREAM:
            fields += [reader.varint() if code & 4 else 0, code & 1]
            data = reader.take(reader.varint() if code & 2 else reader.left)
        case Type.CRYPTO | Type.NEW_TOKEN | Type.TRANSPORT_CLOSE | Type.APPLICATION_CLOSE:
            data = reader.take(reader.varint())
        case Type.NEW_CONNECTION_ID:
            data = reader.vector(1)
            reader.take(16)
        case Type.PATH_CHALLENGE | Type.PATH_RESPONSE:
            data = reader.take(8)
    return Frame(kind, tuple(fields), data)
