"""The link model."""

import random
import socket
from itertools import groupby

import pytest

from interop.runner.relay import MAX_BURST, Direction, Fate, Link, Relay


def test_a_burst_is_spaced_by_the_rate_and_cut_by_the_queue() -> None:
    direction = Direction(Link(), random.Random(1))
    arrivals = [direction.enqueue(1222, now=0) for _ in range(30)]  # 1 ms each at 10 Mbit/s
    assert arrivals[:26] == pytest.approx([0.016 + 0.001 * index for index in range(26)])
    assert arrivals[26:] == [None] * 4
    assert direction.enqueue(1222, now=1) == pytest.approx(1.016)


def test_loss_comes_at_its_rate_in_short_bursts() -> None:
    direction = Direction(Link(loss=0.3), random.Random(1))
    fates = [direction.fault() for _ in range(10_000)]
    assert 2800 < fates.count(Fate.DROPPED) < 3100
    assert max(len(list(run)) for fate, run in groupby(fates) if fate is Fate.DROPPED) == MAX_BURST


def test_corruption_changes_exactly_one_byte() -> None:
    direction = Direction(Link(), random.Random(1))
    for size in range(1, 200):
        assert direction.corrupt(bytes(size)).count(0) == size - 1


def test_version_negotiation_is_never_corrupted() -> None:
    negotiation, initial = b"\xc0\0\0\0\0rest", b"\xc0\0\0\0\1rest"
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        with Relay(Link(corruption=1), peer.getsockname(), None, seed=1) as relay:
            for data in negotiation, initial:
                peer.sendto(data, relay.address)
            relay.run(lambda: len(relay.datagrams) == 2)
    assert [datagram.fate for datagram in relay.datagrams] == [Fate.DELIVERED, Fate.CORRUPTED]
