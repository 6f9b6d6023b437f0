"""Sorts datagrams into connections and opens their packets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from ..relay import Address, Datagram
from . import tls
from .frames import Frame, MalformedError, Reader, Type, parse_frames
from .protection import Opener, Suite, Version, initial_secret

Secrets = dict[tuple[str, bytes], bytes]
CLIENT, SERVER = True, False


class Kind(Enum):
    INITIAL = 0
    ZERO_RTT = 1
    HANDSHAKE = 2
    RETRY = 3
    ONE_RTT = 4
    VERSION_NEGOTIATION = 5


LABELS = {
    (Kind.ZERO_RTT, CLIENT): "CLIENT_EARLY_TRAFFIC_SECRET",
    (Kind.HANDSHAKE, CLIENT): "CLIENT_HANDSHAKE_TRAFFIC_SECRET",
    (Kind.HANDSHAKE, SERVER): "SERVER_HANDSHAKE_TRAFFIC_SECRET",
    (Kind.ONE_RTT, CLIENT): "CLIENT_TRAFFIC_SECRET_0",
    (Kind.ONE_RTT, SERVER): "SERVER_TRAFFIC_SECRET_0",
}


@dataclass
class Packet:
    datagram: Datagram
    kind: Kind
    version: Version | None = None
    destination: bytes = b""
    source: bytes = b""
    token: bytes = b""
    number: int | None = None  # None until it is opened
    generation: int = 0
    frames: list[Frame] = field(default_factory=list)

    def of_type(self, kind: Type) -> list[Frame]:
        return [frame for frame in self.frames if frame.type is kind]

    def __str__(self) -> str:
        version = f" {self.version.name}" if self.version and self.kind is not Kind.ONE_RTT else ""
        frames = " ".join(map(str, self.frames))
        return f"{self.kind.name}{version} to {self.destination.hex()} #{self.number} k{self.generation} {frames}"


class Connection:
    def __init__(self, client: Address, secrets: Secrets) -> None:
        self.client = client
        self.packets: list[Packet] = []
        self.version: Version | None = None  # that of the latest Initial from the server
        self.initial_ids: list[bytes] = []
        self._secrets = secrets
        self._id_sizes = {CLIENT: 0, SERVER: 0}
        self._openers: dict[tuple[Kind, bool, Version], list[Opener]] = {}
        self._expected: dict[tuple[Kind, bool], int] = defaultdict(int)

    def sent(self, by: bool, kind: Kind | None = None) -> list[Packet]:
        return [p for p in self.packets if p.datagram.from_client == by and kind in (None, p.kind)]

    def frames(self, by: bool, frame_type: Type, kind: Kind | None = None) -> list[Frame]:
        return [frame for packet in self.sent(by, kind) for frame in packet.of_type(frame_type)]

    def established(self) -> bool:
        return bool(self.sent(CLIENT, Kind.ONE_RTT) or self.frames(SERVER, Type.HANDSHAKE_DONE))

    def messages(self, by: bool, kind: Kind) -> dict[int, bytes]:
        packets = self.sent(by, kind)
        # After a Retry, quiceh writes a new ClientHello at the same offsets.
        packets = [packet for packet in packets if packet.token] or packets
        frames = [frame for packet in packets for frame in packet.of_type(Type.CRYPTO)]
        stream = b""
        for frame in sorted(frames, key=lambda frame: frame.fields):
            if frame.fields[0] <= len(stream):
                stream += frame.data[len(stream) - frame.fields[0] :]
        return tls.messages(stream)

    def hello(self, by: bool) -> tls.Hello | None:
        body = self.messages(by, Kind.INITIAL).get(tls.Message.CLIENT_HELLO if by else tls.Message.SERVER_HELLO)
        return tls.hello(body, by) if body else None

    def server_extensions(self) -> dict[int, bytes]:
        return tls.extensions(self.messages(SERVER, Kind.HANDSHAKE)[tls.Message.ENCRYPTED_EXTENSIONS])

    def server_parameters(self) -> dict[int, bytes]:
        return tls.transport_parameters(self.server_extensions()[tls.Extension.TRANSPORT_PARAMETERS])

    def adopt(self, packet: Packet, raw: bytes, number_at: int) -> bool:
        """Takes the packet if it opens under this connection's keys."""
        by = packet.datagram.from_client
        version = packet.version or self.version
        if version is None:
            return False
        if packet.kind is Kind.ONE_RTT:
            number_at = 1 + self._id_sizes[not by]
        application = packet.kind in (Kind.ZERO_RTT, Kind.ONE_RTT)
        space = (Kind.ONE_RTT if application else packet.kind, by)
        for opener in self._candidates(packet.kind, by, version):
            if opened := opener.open(raw, number_at, self._expected[space], application):
                break
        else:
            return False
        self._expected[space] = max(self._expected[space], opened.number + 1)
        packet.version, packet.number, packet.generation = version, opened.number, opened.generation
        packet.frames = parse_frames(opened.payload, backwards=version is Version.REVERSO)
        if packet.kind is Kind.ONE_RTT:
            packet.destination = raw[1:number_at]
        else:
            self._id_sizes[by] = len(packet.source)
        if packet.kind is Kind.INITIAL and by == SERVER:
            self.version = version
        self.packets.append(packet)
        return True

    def _candidates(self, kind: Kind, by: bool, version: Version) -> list[Opener]:
        if kind is Kind.INITIAL:
            return [Opener(version, Suite.AES_128_GCM, initial_secret(version, cid, by)) for cid in self.initial_ids]
        if (kind, by, version) not in self._openers:
            offer = self.hello(CLIENT)
            secret = offer and self._secrets.get((LABELS.get((kind, by), ""), offer.random))
            if not secret:
                return []
            # Early data comes before the server has named a suite, so try each that fits the secret.
            answer = self.hello(SERVER)
            suites = [Suite(answer.suites[0])] if answer else list(Suite)
            self._openers[kind, by, version] = [Opener(version, suite, secret) for suite in suites]
        return self._openers[kind, by, version]


class Trace:
    def __init__(self, datagrams: list[Datagram], secrets: Secrets) -> None:
        self.datagrams = datagrams
        self.packets: list[Packet] = []
        self.attempts: list[Connection] = []
        self._secrets = secrets
        for datagram in datagrams:
            for packet, raw, number_at in _split(datagram):
                self.packets.append(packet)
                self._sort(packet, raw, number_at)
        self.connections = [attempt for attempt in self.attempts if attempt.established()]

    def _sort(self, packet: Packet, raw: bytes, number_at: int) -> None:
        client = packet.datagram.client
        likely_first = sorted(reversed(self.attempts), key=lambda attempt: attempt.client != client)
        if packet.kind is Kind.RETRY:
            if likely_first:
                likely_first[0].initial_ids.append(packet.source)
                likely_first[0].packets.append(packet)
        elif packet.kind is not Kind.VERSION_NEGOTIATION:
            adopted = any(attempt.adopt(packet, raw, number_at) for attempt in likely_first)
            if not adopted and packet.kind is Kind.INITIAL and packet.datagram.from_client:
                attempt = Connection(client, self._secrets)
                attempt.initial_ids.append(packet.destination)
                if attempt.adopt(packet, raw, number_at):
                    self.attempts.append(attempt)

    def lines(self) -> Iterator[str]:
        """One line per packet, for a person to read."""
        for packet in self.packets:
            datagram = packet.datagram
            yield (
                f"{datagram.time - self.datagrams[0].time:9.4f} {'C>S' if datagram.from_client else 'S>C'}"
                f" {datagram.mapped[1]}-{datagram.server[1]} {len(datagram.data):4} ecn{datagram.ecn}"
                f" {datagram.fate.value} {packet}\n"
            )


def _split(datagram: Datagram) -> Iterator[tuple[Packet, bytes, int]]:
    """Yields each coalesced packet, its bytes and, for long headers, where its number starts."""
    rest = datagram.data
    while any(rest):  # some stacks pad a datagram with zeros
        if not rest[0] & 0x80:
            yield Packet(datagram, Kind.ONE_RTT), rest, 0
            return
        reader = Reader(rest[1:])
        number, destination, source = reader.number(4), reader.vector(1), reader.vector(1)
        if number == 0:
            yield Packet(datagram, Kind.VERSION_NEGOTIATION, None, destination, source), rest, 0
            return
        try:
            version = Version(number)
        except ValueError:
            raise MalformedError(f"unknown version {number:#x}") from None
        kind = Kind(((rest[0] >> 4) - (version is Version.V2)) & 3)
        if kind is Kind.RETRY:
            yield Packet(datagram, kind, version, destination, source, reader.take(reader.left)[:-16]), rest, 0
            return
        token = reader.take(reader.varint()) if kind is Kind.INITIAL else b""
        length = reader.varint()
        number_at = len(rest) - reader.left
        yield Packet(datagram, kind, version, destination, source, token), rest[: number_at + length], number_at
        rest = rest[number_at + length :]
