"""A UDP relay that stands between a client and a server as a NAT on a faulty link would."""

import heapq
import itertools
import random
import selectors
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import Enum

Address = tuple[str, int]

MAX_PAYLOAD = {socket.AF_INET: 1472, socket.AF_INET6: 1452}  # Ethernet
IP_UDP_OVERHEAD = 28
MAX_BURST = 3  # random faults in a row, as in the QUIC Interop Runner
MAX_HOLD = 0.04  # seconds by which a reordered datagram or a duplicate is late
CORRUPTIBLE_PREFIX = 51  # headers are where damage is most interesting


class Fate(Enum):
    DELIVERED = "delivered"
    DROPPED = "dropped"
    CORRUPTED = "corrupted"


@dataclass(frozen=True)
class Link:
    """The link's behaviour in each direction. Events are set off by bytes sent to the client."""

    delay: float = 0.015
    bits_per_second: float = 10e6
    queue: int = 25
    loss: float = 0.0
    corruption: float = 0.0
    reordering: float = 0.0  # the share that is held back
    duplication: float = 0.0  # the share that comes a second time, later
    drop_from_client: range = range(0)
    outage_after: int | None = None
    outage_seconds: float = 2.0
    rebind_after: tuple[int, ...] = ()
    rebind_address: bool = False
    ipv6: bool = False


@dataclass
class Datagram:
    """A datagram as its sender wrote it, and what the link did to it."""

    time: float
    from_client: bool
    client: Address
    mapped: Address  # the client as the server sees it
    server: Address  # the server as the client sees it
    data: bytes
    ecn: int = 0
    fate: Fate = Fate.DELIVERED
    arrival: float = float("inf")
    copies: int = 0


@dataclass
class Direction:
    """The queue and the random faults of one direction."""

    link: Link
    rng: random.Random
    departures: deque[float] = field(default_factory=deque)
    burst: int = 0

    def fault(self) -> Fate:
        draw = self.rng.random()
        if self.burst >= MAX_BURST or draw >= self.link.loss + self.link.corruption:
            self.burst = 0
            return Fate.DELIVERED
        self.burst += 1
        return Fate.DROPPED if draw < self.link.loss else Fate.CORRUPTED

    def corrupt(self, data: bytes) -> bytes:
        damaged = bytearray(data)
        damaged[self.rng.randrange(min(len(data), CORRUPTIBLE_PREFIX))] ^= self.rng.randrange(1, 256)
        return bytes(damaged)

    def holds(self) -> list[float]:
        """How late each copy of a datagram is."""
        holds = [self.rng.uniform(0, MAX_HOLD) if self.rng.random() < self.link.reordering else 0]
        if self.rng.random() < self.link.duplication:
            holds.append(holds[0] + self.rng.uniform(0, MAX_HOLD))
        return holds

    def enqueue(self, size: int, now: float) -> float | None:
        """Returns the time of arrival, or None if the queue is full."""
        while self.departures and self.departures[0] <= now:
            self.departures.popleft()
        if len(self.departures) > self.link.queue:
            return None
        start = self.departures[-1] if self.departures else now
        self.departures.append(start + (size + IP_UDP_OVERHEAD) * 8 / self.link.bits_per_second)
        return self.departures[-1] + self.link.delay


def is_version_negotiation(data: bytes) -> bool:
    return data[0] & 0x80 != 0 and data[1:5] == bytes(4)


def address_of(sock: socket.socket) -> Address:
    host, port = sock.getsockname()[:2]
    return host, port


class Relay(ExitStack):
    """Clients send to `address`. Everything that passes is kept in `datagrams`."""

    def __init__(self, link: Link, server: Address, preferred: Address | None, seed: int) -> None:
        super().__init__()
        self.datagrams: list[Datagram] = []
        self._link = link
        self._server = server
        self._preferred = preferred
        self._family = socket.AF_INET6 if link.ipv6 else socket.AF_INET
        self._selector = self.enter_context(selectors.SelectSelector())  # epoll rounds up to 1 ms
        self._directions = {up: Direction(link, random.Random(2 * seed + up)) for up in (True, False)}
        self._in_flight: list[tuple[float, int, socket.socket, Address, bytes, int]] = []
        self._order = itertools.count()
        self._client_datagrams = itertools.count(1)
        self._bytes_to_client = 0
        self._outage_ends: float | None = None
        self._rebindings = 0
        self._mappings: dict[Address, socket.socket] = {}
        self._preferred_fronts: dict[Address, socket.socket] = {}
        self._front = self._open((server[0], 0), None)
        self.address = address_of(self._front)

    def run(self, until: Callable[[], bool]) -> None:
        """Relays until `until`, which is asked every few milliseconds, says to stop."""
        while not until():
            pause = time.monotonic() + 0.005
            while (now := time.monotonic()) < pause:
                wake = min(pause, self._in_flight[0][0]) if self._in_flight else pause
                for key, _ in self._selector.select(wake - now):
                    assert isinstance(key.fileobj, socket.socket)
                    self._read(key.fileobj, key.data)
                self._deliver()

    def _open(self, local: Address, client: Address | None, shared: bool = False) -> socket.socket:
        """Opens a socket that faces clients, or the server on behalf of `client`."""
        sock = self.enter_context(socket.socket(self._family, socket.SOCK_DGRAM))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, shared)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        if self._link.ipv6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVTCLASS, 1)
        else:
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        sock.bind(local)
        sock.setblocking(False)
        self._selector.register(sock, selectors.EVENT_READ, client)
        return sock

    def _mapping(self, client: Address) -> socket.socket:
        if client not in self._mappings:
            host = f"127.0.0.{10 + self._rebindings}" if self._link.rebind_address else self._server[0]
            self._mappings[client] = self._open((host, 0), client)
        if self._preferred and client not in self._preferred_fronts:
            # The server is bound to its preferred address too. Linux hands a datagram to a connected
            # socket first, so this one gets the client's and the server gets only the relay's.
            self._preferred_fronts[client] = self._open(self._preferred, None, shared=True)
            self._preferred_fronts[client].connect(client)
        return self._mappings[client]

    def _read(self, sock: socket.socket, client: Address | None) -> None:
        for _ in range(64):
            try:
                data, control, _flags, source = sock.recvmsg(65535, 64)
            except (BlockingIOError, ConnectionRefusedError):
                return
            ecn = control[0][2][0] & 3 if control else 0
            now = time.monotonic()
            if client is None:
                mapping = self._mapping(source[:2])
                datagram = Datagram(now, True, source[:2], address_of(mapping), address_of(sock), data, ecn)
                self._forward(datagram, mapping, self._server if sock is self._front else datagram.server)
            else:
                front = self._preferred_fronts[client] if source[:2] == self._preferred else self._front
                datagram = Datagram(now, False, client, address_of(sock), address_of(front), data, ecn)
                self._forward(datagram, front, client, expired=self._mappings.get(client) is not sock)

    def _forward(self, datagram: Datagram, via: socket.socket, to: Address, expired: bool = False) -> None:
        self.datagrams.append(datagram)
        direction = self._directions[datagram.from_client]
        fate = Fate.DROPPED if expired or self._blocked(datagram) else direction.fault()
        if fate is Fate.CORRUPTED and is_version_negotiation(datagram.data):
            # A damaged version in an Initial draws one. Nothing protects it, so with a damaged list
            # any client must give up. The QUIC Interop Runner spares these too.
            fate = Fate.DELIVERED
        arrival = None if fate is Fate.DROPPED else direction.enqueue(len(datagram.data), datagram.time)
        if arrival is None:
            datagram.fate = Fate.DROPPED
            return
        holds = direction.holds()
        datagram.fate, datagram.arrival, datagram.copies = fate, arrival + holds[0], len(holds)
        data = direction.corrupt(datagram.data) if fate is Fate.CORRUPTED else datagram.data
        for hold in holds:
            heapq.heappush(self._in_flight, (arrival + hold, next(self._order), via, to, data, datagram.ecn))
        if not datagram.from_client:
            self._count_to_client(datagram)

    def _blocked(self, datagram: Datagram) -> bool:
        if datagram.from_client and next(self._client_datagrams) in self._link.drop_from_client:
            return True
        in_outage = self._outage_ends is not None and datagram.time < self._outage_ends
        return in_outage or not 0 < len(datagram.data) <= MAX_PAYLOAD[self._family]

    def _count_to_client(self, datagram: Datagram) -> None:
        self._bytes_to_client += len(datagram.data)
        link = self._link
        if self._outage_ends is None and link.outage_after and self._bytes_to_client >= link.outage_after:
            self._outage_ends = datagram.time + link.outage_seconds
        if sum(self._bytes_to_client >= mark for mark in link.rebind_after) > self._rebindings:
            self._rebindings += 1
            self._mappings.clear()

    def _deliver(self) -> None:
        level, option = (
            (socket.IPPROTO_IPV6, socket.IPV6_TCLASS) if self._link.ipv6 else (socket.IPPROTO_IP, socket.IP_TOS)
        )
        while self._in_flight and self._in_flight[0][0] <= time.monotonic():
            _, _, via, to, data, ecn = heapq.heappop(self._in_flight)
            with suppress(ConnectionRefusedError):  # the client has gone
                via.sendmsg([data], [(level, option, ecn.to_bytes(4, sys.byteorder))], 0, to)
