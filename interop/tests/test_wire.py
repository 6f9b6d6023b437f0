"""The dissector, against packets that were computed elsewhere."""

import pytest

from interop.runner.wire.frames import Frame, MalformedError, Type, parse_frames
from interop.runner.wire.protection import Opened, Opener, Suite, Version, expand_number, initial_secret

CHACHA20_SECRET = bytes.fromhex("9ac312a7f877468ebe69422748ad00a15443f18203a07d6060f688f30f21632b")
REVERSO_PACKET = bytes.fromhex(
    "50d1d2d3d4f0c098bb337817c7b71c983c416c7710a8f3b2d4b1597d5f08c7f5616672096626875935cef36b"
)


@pytest.mark.parametrize(
    ("version", "packet"),
    [
        (Version.V1, "4cfe4189655e5cd55c41f69080575d7999c25a5bfb"),  # RFC 9001 A.5
        (Version.V2, "5558b1c60ae7b6b932bc27d786f4bc2bb20f2162ba"),  # RFC 9369 A.5
    ],
)
def test_short_header_packets_of_the_rfcs(version: Version, packet: str) -> None:
    opener = Opener(version, Suite.CHACHA20, CHACHA20_SECRET)
    assert opener.open(bytes.fromhex(packet), 1, 654360000, application=True) == Opened(654360564, 0, b"\x01")


def test_initial_secret_of_rfc_9001() -> None:
    secret = initial_secret(Version.V1, bytes.fromhex("8394c8f03e515708"), from_client=True)
    assert secret.hex() == "c00cf151ca5be075ed0ebfb5c80323c42d6b7db67881289af4008f1f6c357aea"


def test_a_reversed_packet() -> None:
    opened = Opener(Version.REVERSO, Suite.AES_128_GCM, bytes(range(32))).open(REVERSO_PACKET, 5, 0x1200, True)
    assert opened and opened.number == 0x1234
    assert parse_frames(opened.payload, backwards=True) == [
        Frame(Type.ACK, (7, 0, 0, 7), b""),
        Frame(Type.STREAM, (4, 70000, 1), b"hello"),
    ]


def test_no_damaged_packet_opens() -> None:
    opener = Opener(Version.REVERSO, Suite.AES_128_GCM, bytes(range(32)))
    for at in range(len(REVERSO_PACKET)):
        damaged = bytearray(REVERSO_PACKET)
        damaged[at] ^= 1
        assert opener.open(bytes(damaged), 5, 0x1200, True) is None


@pytest.mark.parametrize("payload", [b"\x21", b"\x06\x00\x05abc", b"\x02\x01"])
def test_unknown_and_truncated_frames_are_refused(payload: bytes) -> None:
    with pytest.raises(MalformedError):
        parse_frames(payload, backwards=False)


def test_packet_numbers_expand_as_in_rfc_9000() -> None:
    assert expand_number(0x9B32, 16, 0xA82F30EB) == 0xA82F9B32
    assert expand_number(0xFF, 8, 0) == 0xFF
